"""The tokens at which a value's constraint may have turned the model from what it meant.

This reads only what the draw has recorded, so a value that fits costs no work of the model.
"""

import math
from itertools import groupby, pairwise

from gadserve import tuning
from gadserve.checks.base import is_number
from gadserve.checks.review import Range
from gadserve.conflict.demands import Demands
from gadserve.conflict.edits import encode
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.relax import VALUE_KEYWORDS
from gadserve.rollout.masses import log_sum
from gadserve.search import estimates
from gadserve.search.tree import Node

_LONGEST_TOKEN = 32  # Bytes. Further than this from a maxLength, the mask bans next to nothing.
_LENGTHS = ("minLength", "maxLength", "minItems", "maxItems", "uniqueItems")
_SHAPES = frozenset(VALUE_KEYWORDS).difference(_LENGTHS)


def is_shaped(demands: Demands) -> bool:
    """Whether the mask has a say in every token of the value, and not only in where it ends."""
    keywords = any(not _SHAPES.isdisjoint(part) for part in demands.parts)
    return keywords or bool(demands.quote or demands.member or demands.stated)


def windows(value: Value, demands: Demands, text: bytes) -> list[Range]:
    """Return the bytes where the constraint can have banned a token."""
    assert value.end is not None
    if isinstance(value.data, list):
        return _between_items(value, demands)
    if isinstance(value.data, dict) or value.data is None:
        return []
    # The token that holds the colon may also hold the start of the value, such as a minus sign.
    lead = max(len(text[: value.start].rstrip()) - 1, 0) if value.parent else value.start
    end = value.end + is_number(value.data)  # A number ends only with the byte after it.
    if is_shaped(demands):
        return [(lead, end)]
    if isinstance(value.data, str):
        return _at_lengths(value, demands, lead)
    return [(value.end, end)] if type(value.data) is int else []  # It may have been a fraction.


def _at_lengths(value: Value, demands: Demands, lead: int) -> list[Range]:
    assert value.end is not None
    found = []
    if least := int(max(demands.values("minLength"), default=0)):
        found.append((lead, value.start + len(encode(value.data[:least])) - 1))
    if any(len(value.data) > most - _LONGEST_TOKEN for most in demands.values("maxLength")):
        found.append((max(value.end - _LONGEST_TOKEN, lead), value.end))
    return found


def _between_items(array: Value, demands: Demands) -> list[Range]:
    """Return where the array had to go on, and where it had to end.

    One with `on_fail: drop` may lose items, so to end it changes nothing that its reader counts on.
    """
    assert array.end is not None
    items = list(array.children.values())
    edges = [(array.start, array.start + 1), *((i.start, i.end or 0) for i in items)]
    gaps = [(one[1] - 1, other[0] + 1) for one, other in pairwise([*edges, (array.end - 1, 0)])]
    least = int(max(demands.values("minItems"), default=0))
    is_full = len(items) in demands.values("maxItems")
    may_lose_items = any(map(demands.plan.dropping, demands.parts))
    return gaps[:least] + (gaps[-1:] if is_full and not may_lose_items else [])


def is_lossy(node: Node, greedy: bool) -> bool:
    """Whether the model would rather have written another token."""
    step = node.step
    if step.token == step.favourite:
        return False
    return not greedy or step.score < -tuning.REGRET_TIE or step.passed == -math.inf


def suspects(nodes: list[Node], greedy: bool) -> list[Node]:
    """Return the tokens of one value from which to ask what the model meant, in order."""
    if not (lossy := [node for node in nodes if is_lossy(node, greedy)]) or greedy:
        return lossy
    segments = [list(group) for _, group in groupby(nodes, _segment)]
    masses = [_kept(segment) for segment in segments]
    if sum(masses) >= tuning.PROBED_MASS:
        return []
    least = tuning.PROBED_MASS if min(masses) < tuning.PROBED_MASS else tuning.NOTABLE_LOSS
    losing = (segment for segment, mass in zip(segments, masses, strict=True) if mass < least)
    return [node for segment in losing for node in segment if is_lossy(node, greedy)]


def _segment(node: Node) -> Node:
    assert node.parent
    return node.parent.segment_start()


def _kept(nodes: list[Node]) -> float:
    """Estimate the mass that survives these tokens of one segment, from all that was seen."""
    start = nodes[0].parent
    assert start
    first = (start.children or nodes)[0].step
    # Learned values may have led the draw past a loss, which then shows nowhere else.
    expected = log_sum((first.score + first.value, first.rest))
    return min(sum(node.step.kept for node in nodes), estimates.mass_below(start), expected)
