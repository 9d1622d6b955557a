"""`alignment.confidence`: the chance that each scalar is right, from what the search has seen."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from gadserve import tuning
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.base import holder, is_number
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.schema import pointer
from gadserve.meaning.words import stands_in
from gadserve.search.shares import Shares
from gadserve.search.tree import Node

_LEAST_SURPRISE = 1e-3  # Below this, it is the noise of the logits' arithmetic.


class Signs(NamedTuple):
    """What speaks for or against a value. The first four are logarithms of a surprise, in nats."""

    own: float  # At its pooled share among the allowed values.
    lost: float  # At the mass that its constraint kept.
    presence: float  # At the choices that led to it: its key, its item, its tool.
    neighbours: float  # At the other scalars of its object.
    unseen: float  # 1 if it is a text or a number that the prompt does not hold, and no source.
    changed: float  # 1 if it was repaired or overruled.


def probability(signs: Signs) -> float:
    weights = zip(tuning.CONFIDENCE_WEIGHTS, (1, *signs), strict=True)
    return 1 / (1 + math.exp(-sum(weight * sign for weight, sign in weights)))


def confidence(
    request: CompiledRequest, answer: Candidate, changes: Changes, thought: str, prompt: str
) -> dict[str, float]:
    """Of several documents, such as tool calls, each has its number before its paths."""
    judging, roots = _Judging(answer, changes, prompt), answer.outcome.roots
    if not request.plans():
        return judging.of_text()
    found, since = dict[str, float](), 0
    documents = zip(roots, request.documents(answer.text, thought), strict=False)
    for number, (root, (_, _, located)) in enumerate(documents):
        lead = f"/{number}" if len(roots) > 1 else ""
        found |= {lead + path: p for path, p in judging.of_document(root, located, since).items()}
        since = root.end or 0
    return found


class _Judging:
    def __init__(self, answer: Candidate, changes: Changes, prompt: str) -> None:
        self._answer, self._prompt, self._shares = answer, prompt, Shares()
        self._overruled = set(changes.meant)
        self._changed = self._overruled | {repair["path"] for repair in changes.repairs}
        self._traced = {span["path"] for span in answer.outcome.spans}
        self._sums: dict[Value, float] = {}

    def of_text(self) -> dict[str, float]:
        """For an answer that is no JSON."""
        nodes = self._answer.nodes
        own, lost = self._shares.of(nodes), sum(node.step.kept for node in nodes)
        signs = Signs._make((*map(_surprise, (own, lost, 0, 0)), 0, bool(self._changed)))
        return {"": round(probability(signs), 4)}

    def of_document(self, root: Value, located: bool, since: int) -> dict[str, float]:
        """`located` says that its offsets are those of the text, and `since` where the text about
        it begins, such as its tool's name."""
        return {
            pointer(value.current_path): round(
                self._checked(value, self._signs(value, located, since)), 4
            )
            for value in _scalars(root)
        }

    def _checked(self, value: Value, signs: Signs) -> float:
        """A value that the model did not mean or write, or that fails a check, is seldom right."""
        path, outcome = pointer(value.current_path), self._answer.outcome
        is_suspect = path in self._overruled or path in self._answer.filled
        chance = probability(signs) * outcome.support.get(path, 1.0)
        if is_suspect or pointer(value.path) in self._violated:
            return min(chance, tuning.FLAGGED_CONFIDENCE)
        return chance

    @cached_property
    def _violated(self) -> set[str]:
        return {violation.path for violation in self._answer.outcome.reported}

    def _signs(self, value: Value, located: bool, since: int) -> Signs:
        path = pointer(value.current_path)
        nodes = self._tokens(value) if located else self._answer.nodes
        own, lost = self._shares.of(nodes), sum(node.step.kept for node in nodes)
        presence = self._presence(value, since) if located else 0.0
        neighbours = self._beside(holder(value)) - own if located and value.parent else 0.0
        is_open = not (value.data is None or isinstance(value.data, bool) or path in self._traced)
        unseen = is_open and not stands_in(_written(value), self._prompt)
        surprises = map(_surprise, (own, lost, presence, neighbours))
        return Signs._make((*surprises, unseen, path in self._changed))

    def _tokens(self, value: Value) -> list[Node]:
        """A number is known to end only by the byte after it."""
        start = value.start + isinstance(value.data, str)
        return self._between(start, (value.end or start) + is_number(value.data))

    def _between(self, start: int, end: int) -> list[Node]:
        return self._answer.within(*map(self._answer.drawn_offset, (start, end)))

    def _presence(self, value: Value, since: int) -> float:
        """Add up the share of each key on the way to the value, and of each item's comma."""
        if value.parent is None:
            return self._shares.of(self._between(since, value.start)) if value.start > since else 0
        if isinstance(value.key, int):
            before = value.parent.children.get(value.key - 1)
            start = before.end or 0 if before else value.parent.start
            own = self._between(start, start + 1)
        else:
            own = self._between(value.entry + 1, value.entry + 2)
        return self._shares.of(own) + self._presence(value.parent, since)

    def _beside(self, container: Value) -> float:
        if container not in self._sums:
            members = (each for each in _scalars(container) if holder(each) is container)
            self._sums[container] = sum(self._shares.of(self._tokens(each)) for each in members)
        return self._sums[container]


def _scalars(root: Value) -> Iterator[Value]:
    return (value for value in root.walk() if not isinstance(value.data, list | dict))


def _written(value: Value) -> str:
    text = str(value.data)
    return text.rstrip("0").rstrip(".") if is_number(value.data) and "." in text else text


def _surprise(log_probability: float) -> float:
    return math.log(_LEAST_SURPRISE + min(max(-log_probability, 0), 100))
