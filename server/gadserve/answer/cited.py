"""Lay what `citing` changes over a candidate's other edits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gadserve.answer.candidate import Candidate
from gadserve.answer.citing import Change, Citing
from gadserve.conflict.audit import Bend
from gadserve.conflict.edits import Edit
from gadserve.conflict.verdicts import Verdict
from gadserve.constraint.json.document import Value


class Cited:
    """`admits` takes the drawn text, a value in it, and other data for that value."""

    def __init__(self, citing: Citing, admits: Callable[[bytes, Value, Any], bool]) -> None:
        self._citing, self._admits = citing, admits
        self._own: list[Bend] = []
        self._replaced: list[Value] = []  # What was wrong within these no longer matters.
        self._read = 0

    async def bends(self, drawn: bytes, others: list[Bend], closing: list[Edit]) -> list[Bend]:
        """Return `others`, as far as they still hold, and then the citations' own."""
        if closing or b"}" in drawn[self._read :]:  # An object may have closed.
            await self._cite(drawn, self._joined(others), closing)
        self._read = len(drawn)
        end = min((edit.start for edit in closing), default=len(drawn))
        return [bend for bend in self._joined(others) if (bend.value.end or 0) <= end]

    async def _cite(self, drawn: bytes, bends: list[Bend], closing: list[Edit]) -> None:
        edited = Candidate(drawn=drawn)
        edited.edit([*(edit for bend in bends for edit in bend.verdict.edits), *closing])

        def as_drawn(value: Value) -> Value:
            start, end = (edited.drawn_offset(at or 0) for at in (value.start, value.end))
            return replace(value, start=start, end=end)

        def admits(value: Value, data: Any) -> bool:
            return self._admits(drawn, as_drawn(value), data)

        for change in await self._citing.changes(edited.text, admits):
            self._add(change._replace(value=as_drawn(change.value)), bends)

    def _add(self, change: Change, earlier: list[Bend]) -> None:
        value, data, reason, overrules, is_quote = change
        verdict = Verdict([Edit.of(value, data)], overrules, span=data if is_quote else None)
        verdict.repair = ("supported", reason) if reason else None
        self._own.append(Bend(0, value, value.data, verdict))
        if reason or not isinstance(data, str):
            self._replaced.append(value)
        for bend in earlier:
            if bend.value.start == value.start:
                bend.verdict.span = None  # Only the last edit of a quote may be cut to fit.

    def _joined(self, others: list[Bend]) -> list[Bend]:
        def holds(bend: Bend) -> bool:
            start = bend.value.start
            return not any(each.start <= start < (each.end or 0) for each in self._replaced)

        return [*filter(holds, others), *self._own]
