"""`alignment.confidence`: the chance that each scalar is right, from what the search has seen."""

import math
from typing import NamedTuple

from gadserve import tuning
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.base import is_number
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.schema import pointer
from gadserve.meaning.words import stands_in
from gadserve.search.shares import Shares
from gadserve.search.tree import Node

_LEAST_SURPRISE = 1e-3  # Below this, it is the noise of the logits' arithmetic.
_MOST_SURPRISE = 5.0


class Signs(NamedTuple):
    """What speaks against a value. A surprise is minus the logarithm of a pooled share."""

    surprise: float
    # Logarithms of a surprise, which tell a sure value from a very sure one:
    first: float  # at its first token,
    rest: float  # at its other tokens,
    earlier: float  # and on average at the values before it, since errors come together.
    lost: float  # Minus the logarithm of the mass that its constraint kept.
    unseen: bool  # It is a text or a number that neither the prompt nor a source holds.
    repaired: bool

    def probability(self) -> float:
        weights = zip(tuning.CONFIDENCE_WEIGHTS, (1, *self), strict=True)
        return 1 / (1 + math.exp(-sum(weight * sign for weight, sign in weights)))


def confidence(
    request: CompiledRequest, answer: Candidate, changes: Changes, thought: str, prompt: str
) -> dict[str, float]:
    """Of several documents, such as tool calls, each has its number before its paths."""
    rating, roots = _Rating(answer, changes, prompt), answer.outcome.roots
    if not request.plans():
        return {"": rating.of("", answer.nodes, earlier=0, unseen=False)}
    found: dict[str, float] = {}
    documents = zip(roots, request.documents(answer.text, thought), strict=False)
    for number, (root, (_, _, located)) in enumerate(documents):
        lead = f"/{number}" if len(roots) > 1 else ""
        found |= {lead + path: p for path, p in rating.of_document(root, located).items()}
    return found


class _Rating:
    def __init__(self, answer: Candidate, changes: Changes, prompt: str) -> None:
        self._answer, self._prompt, self._shares = answer, prompt, Shares()
        reported = (violation.path for violation in answer.outcome.reported)
        self._flagged = {*changes.meant, *answer.filled, *reported}
        self._repaired = {repair["path"] for repair in changes.repairs}
        self._traced = {span["path"] for span in answer.outcome.spans}

    def of_document(self, root: Value, located: bool) -> dict[str, float]:
        """Where a tool parser has rewritten a document, all the tokens stand for each value."""
        found, surprise = dict[str, float](), 0.0
        for value in (each for each in root.walk() if not isinstance(each.data, list | dict)):
            path = pointer(value.current_path)
            nodes = self._tokens(value) if located else self._answer.nodes
            unseen = path not in self._traced and not self._is_shown(value.data)
            found[path] = self.of(path, nodes, surprise / max(len(found), 1), unseen)
            surprise -= self._shares.of(nodes)
        return found

    def of(self, path: str, nodes: list[Node], earlier: float, unseen: bool) -> float:
        first, rest = -self._shares.of(nodes[:1]), -self._shares.of(nodes[1:])
        signs = Signs(
            min(first + rest, _MOST_SURPRISE),
            _log(first),
            _log(rest),
            _log(earlier),
            min(-sum(node.step.kept for node in nodes), _MOST_SURPRISE),
            unseen,
            path in self._repaired,
        )
        chance = signs.probability() * self._answer.outcome.support.get(path, 1.0)
        return round(min(chance, tuning.FLAGGED_CONFIDENCE if path in self._flagged else 1), 4)

    def _tokens(self, value: Value) -> list[Node]:
        """A number is known to end only by the byte after it."""
        start = value.start + isinstance(value.data, str)
        end = (value.end or start) + is_number(value.data)
        return self._answer.within(*map(self._answer.drawn_offset, (start, end)))

    def _is_shown(self, data: object) -> bool:
        if data is None or isinstance(data, bool):
            return True
        is_padded = is_number(data) and "." in str(data)
        return stands_in(
            str(data).rstrip("0").rstrip(".") if is_padded else str(data), self._prompt
        )


def _log(surprise: float) -> float:
    return math.log(_LEAST_SURPRISE + max(surprise, 0))
