"""What a tree tells once the answer is drawn."""

import math
from itertools import islice

from gadserve.rollout.masses import log_sum
from gadserve.rollout.messages import End, Lesson
from gadserve.search.tree import Node

_MOST_VALUES = 512


def lessons(nodes: list[Node]) -> list[Lesson]:
    """Return what each token turned out to be worth. What the guard forced teaches nothing."""
    found: dict[Node, Lesson] = {}
    for node in islice(filter(_teaches, nodes), _MOST_VALUES):
        assert node.parent
        start = node.parent.segment_start()
        if start.context:
            value = 0.0 if node.step.cut else node.weight
            lesson = found.setdefault(start, Lesson(start.context, []))
            lesson.values.append((node.step.position, node.step.token, value))
    return list(found.values())


def _teaches(node: Node) -> bool:
    explored = (node.step.cut or node.visited) and node.weight > -math.inf
    forced = node.ending and node.ending.kind != End.STOP
    return bool(node.step.position and explored and not forced)


def _inner(start: Node) -> list[Node]:
    """Return the nodes of a segment that have children, each before its descendants."""
    nodes = [start]
    for node in nodes:
        nodes += [child for child in node.children if child.children and not child.step.cut]
    return nodes


def _segments(leaf: Node) -> list[Node]:
    return [node.parent for node in leaf.lineage() if node.parent and node.parent.step.cut]


def log_mass(leaf: Node) -> float:
    """Estimate log P(constraint).

    For one rollout this is the product of the kept masses; for a whole tree it is exact.
    """
    return sum(map(mass_below, _segments(leaf)))


def mass_below(start: Node) -> float:
    """Estimate the mass that reaches the next cut. The tried tokens stand for all allowed ones."""
    if len(start.children) == 1 and start.children[0].step.cut:
        return start.children[0].step.kept
    values: dict[Node, float] = {}
    for node in reversed(_inner(start)) if start.children else ():
        known = [c for c in node.children if c.step.cut or c in values] or node.children
        found = log_sum(c.step.score + values.get(c, 0.0) for c in known)
        values[node] = known[0].step.kept + found - log_sum(c.step.score for c in known)
    return values.get(start, 0.0)


def unaided(leaf: Node) -> float:
    """Estimate the chance that the grammar alone would have passed the checks in the mask.

    Each segment counts by its first rollout, which no value steered and no rejection chose.
    Where that was rejected before its end, the answer's own way may show a greater loss.
    """
    total, starts = 0.0, _segments(leaf)
    for start, end in zip(starts, [*starts[1:], leaf], strict=False):
        first = start
        while first.children and (first is start or not first.step.cut):
            first = first.children[0]
        tips = [first] if first.step.cut else [first, end]
        total += min(sum(node.step.passed for node in tip.lineage(start)) for tip in tips)
    return min(math.exp(total), 1.0)
