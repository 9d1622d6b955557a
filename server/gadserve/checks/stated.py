"""`stated`: a source prints the number or the date, in any usual spelling."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any, Literal

from pydantic import BaseModel

from gadserve import limits
from gadserve.checks.amounts import number_in
from gadserve.checks.base import Check, CheckResult, Place, Sources, shown
from gadserve.checks.passages import Passages
from gadserve.constraint.json.document import Value
from gadserve.errors import LimitExceeded
from gadserve.stating import statements
from gadserve.stating.customs import Order
from gadserve.stating.statements import Statement, Statements

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


class _Argument(BaseModel, extra="forbid", strict=True):
    of: str
    by: str | None = None
    decimal: Literal[".", ","] | None = None
    order: Order | None = None


class Stated(Check):
    def __init__(self, argument: Any) -> None:
        parsed = _Argument.model_validate(argument)
        self.passages, self.by = Passages(parsed.of, parsed.by), parsed.by
        self._conventions = parsed.decimal, parsed.order
        self._key = (Stated, parsed.of, *self._conventions)
        self.reads = frozenset([parsed.by] if parsed.by else [])

    def flaw(self, place: Place) -> str | None:
        formats = {part["format"] for part in place.value.parts if "format" in part}
        if formats & {"date-time", "time", "duration"} and "date" not in formats:
            return f"it reads dates and numbers, and the value's format is {min(formats)}"
        return self.passages.flaw(place) or place.lacks("number", "string")

    async def prepare(self, sources: Sources) -> None:
        if self._key in sources.prepared:
            return
        texts = self.passages.source(sources).texts
        if sum(map(len, texts.values())) > limits.STATED_CHARACTERS:
            raise LimitExceeded(
                f"stated reads at most {limits.STATED_CHARACTERS} characters, and "
                f"{self.passages.of} has more. Send only the pages that the model is shown.",
                param="context",
            )
        sources.prepared[self._key] = await asyncio.to_thread(Statements, texts, *self._conventions)

    def statements(self, sources: Sources) -> Statements:
        return sources.prepared[self._key]  # type: ignore[no-any-return]

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        """Give each mention of one value the next place where it stands, and then the first."""
        mentions, found = Counter[object](), dict[Value, CheckResult]()
        for value in dict.fromkeys(values):
            mention = stated_in(value.data), self.passages.named(value)
            found[value] = self._result(value, mentions[mention], sources)
            mentions[mention] += 1
        return [found[value] for value in values]

    def _result(self, value: Value, earlier: int, sources: Sources) -> CheckResult:
        passages, source = self.passages, self.passages.source(sources)
        if (stated := stated_in(value.data)) is None:
            return CheckResult(f"{shown(value.data)} is neither a number nor a date in ISO form.")
        if fault := passages.naming_fault(value, source):
            return CheckResult(fault)
        if not (places := self.statements(sources).places(stated, passages.named(value))):
            return CheckResult(f"{shown(value.data)} is not printed in {passages.where(value)}.")
        place = places[earlier if earlier < len(places) else 0]
        span = source.id_of(place.passage), place.start, place.end
        printed = source.texts[place.passage][place.start : place.end]
        return CheckResult(span=span, warning=_doubt(place, printed))


def stated_in(data: Any) -> statements.Stated | None:
    if isinstance(data, str) and _ISO_DATE.fullmatch(data):
        with suppress(ValueError):
            return date.fromisoformat(data)
    return number_in(data)


def _doubt(place: Statement, printed: str) -> str | None:
    if len(place.values) == 1:
        return None
    readings = " or ".join(map(str, place.values))
    if isinstance(place.values[0], date):
        return f"The source's {shown(printed)} may be {readings}. Give stated an order."
    is_sign = len({abs(value) for value in place.values if not isinstance(value, date)}) == 1
    advice = "" if is_sign else " Give stated a decimal."
    return f"The source's {shown(printed)} may be {readings}.{advice}"
