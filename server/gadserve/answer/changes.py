"""How an answer differs from what the model first wrote: `repairs`, `overruled` and `meant`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gadserve import tuning
from gadserve.answer.candidate import Candidate
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.base import comparable, with_floats
from gadserve.conflict.demands import Demands
from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.json.schema import pointer
from gadserve.meaning.spelling import Relation, relation
from gadserve.violations import Violation


@dataclass
class Changes:
    repairs: list[dict[str, Any]] = field(default_factory=list)
    meant: dict[str, Any] = field(default_factory=dict)  # By overruled path.
    # The same with the document that each is in, which tells one tool call from another:
    repaired: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    overruled: set[tuple[int, str]] = field(default_factory=set)

    def repair(self, violation: Violation, was: Any) -> None:
        entry = violation.body() | {"was": with_floats(was)}
        if entry not in self.repairs:
            self.repairs.append(entry)
            self.repaired.append((violation.document, entry))

    def overrule(self, document: int, path: str, meant: Any) -> None:
        self.meant.setdefault(path, with_floats(meant))
        self.overruled.add((document, path))


class _Failed(NamedTuple):
    """A value of an earlier candidate that failed a check, or that a failed check read."""

    document: int
    value: Value
    violation: Violation
    meant: bool  # The model gave it most of its mass.
    fixed: bool  # No value within it may be swapped for another.
    candidate: Candidate


@dataclass
class History:
    """The failures of one choice. vLLM's parser sees `thought` before each of its candidates."""

    request: CompiledRequest
    thought: str
    greedy: bool
    _failed: list[_Failed] = field(default_factory=list)

    def add(self, candidate: Candidate) -> None:
        for failure in candidate.outcome.failures:
            if failure in candidate.implausible:
                continue
            plan, subject, located = self.request.subject(candidate.text, self.thought, failure)
            if not (plan and subject):
                continue
            demands = Demands.at(plan, subject.path)
            fixed = demands.refuses and not demands.droppable
            for value in _involved(subject, failure, candidate):
                meant = self.greedy or (
                    located and _log_probability(value, candidate) > tuning.PROBED_MASS
                )
                self._failed.append(
                    _Failed(failure.document, value, failure, meant, fixed, candidate)
                )

    def swapped_in(self, answer: Candidate) -> Candidate | None:
        """Return the earlier candidate, if the answer passes by changing a value that is fixed."""
        for failed in self._failed:
            for was in failed.value.walk() if failed.fixed else ():
                now = _counterpart(answer, failed.document, was)
                if now and _is_scalar(was) and _differs(was, now):
                    return failed.candidate
        return None

    def changes(self, answer: Candidate) -> Changes:
        changes = Changes()
        for document, was, violation, meant, *_ in self._failed:
            now = _counterpart(answer, document, was)
            if now and comparable(now.data) == comparable(was.data):
                continue
            path = pointer(now.current_path if now else was.path)
            changes.repair(replace(violation, path=path), was.data)
            if now and meant and _is_scalar(was) and _differs(was, now):
                changes.overrule(document, path, was.data)
        for document, value, data, verdict in answer.bends:
            if not (now := _counterpart(answer, document, value)):  # It was dropped.
                continue
            path = pointer(now.current_path)
            if verdict.repair:
                changes.repair(Violation(path, *verdict.repair, document=document), data)
            if verdict.overruled:
                changes.overrule(document, path, data)
        return changes


def value_at(text: str, path: str) -> Any:
    """Return the value at a JSON Pointer, or the text itself where it has none."""
    with suppress(ValueError):
        if value := (root := Document().feed(text.encode(), final=True).root) and root.named(path):
            return with_floats(value.data)
    return text


def _involved(subject: Value, failure: Violation, candidate: Candidate) -> list[Value]:
    """Return the value that failed, and those that a repair could change in its stead."""
    key = (failure.path, failure.check)
    starts = {start for start, _ in candidate.outcome.evidence.get(key, ())}
    others = subject.root.walk() if starts else ()
    read = (v for v in others if _is_scalar(v) and candidate.drawn_offset(v.start) in starts)
    return list(dict.fromkeys([subject, *read]))


def _log_probability(value: Value, candidate: Candidate) -> float:
    span = (candidate.drawn_offset(offset or 0) for offset in (value.start, value.end))
    return sum(node.step.score - node.step.kept for node in candidate.within(*span))


def _counterpart(answer: Candidate, document: int, value: Value) -> Value | None:
    roots = answer.outcome.roots
    return roots[document].find(value.path) if document < len(roots) else None


def _is_scalar(value: Value) -> bool:
    return not isinstance(value.data, list | dict)


def _differs(was: Value, now: Value) -> bool:
    if not _is_scalar(now):
        return True
    return was.data != now.data and relation(was.data, now.data) is not Relation.SAME
