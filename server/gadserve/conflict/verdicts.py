"""Compare a value with the one that the model meant, and say what is to become of it."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gadserve.checks.base import Sources, field_name, holder, scalars, shown
from gadserve.checks.stated import stated_in
from gadserve.conflict import options as listed
from gadserve.conflict import synonyms
from gadserve.conflict.demands import Demands
from gadserve.conflict.edits import Edit
from gadserve.conflict.readings import is_same_day, spelt_like, statements_meant
from gadserve.constraint.json.document import Value
from gadserve.meaning.spelling import Relation, relation
from gadserve.quoting.snapping import Snap


@dataclass
class Verdict:
    """With no field set, the value stands."""

    edits: list[Edit] = field(default_factory=list)
    overruled: bool = False  # What comes back differs in substance from what was meant.
    refused: bool = False  # The edit puts back what was meant, so that the checker can fail it.
    repair: tuple[str, str] | None = None  # The check that the value meant fails, and why.
    span: str | None = None  # The source's text that the first edit puts in a quote's place.


@dataclass
class Arbiter:
    """`admits` says whether the grammar would have let other data through in a value's place."""

    sources: Sources
    admits: Callable[[Value, Any], bool]
    prompt: Callable[[], str]

    async def may_conflict(self, demands: Demands) -> bool:
        """Plain words that the prompt does not show are aligned, whatever the model meant."""
        options = self._options(demands)
        if not options or listed.are_shown(options, self.prompt()):
            return True
        return not await asyncio.to_thread(listed.are_plain_words, options)

    async def verdict(self, value: Value, meant: Any, demands: Demands, blocked: bool) -> Verdict:
        """`blocked` says that a check's mask left next to none of the value's mass."""
        if isinstance(value.data, list):
            fits = not isinstance(meant, list) or _count_fits(len(meant), demands)
            return Verdict() if fits else _conflict(value, meant, demands)
        if demands.quote and isinstance(meant, str):
            return await self._of_quote(value, meant, demands, blocked)
        if demands.stated and not isinstance(meant, list | dict):
            return self._of_stated(value, meant, demands, blocked)
        if isinstance(meant, list | dict) or self._allowed(value, meant, demands):
            return Verdict()
        found = await asyncio.to_thread(relation, meant, value.data)
        if found is Relation.SAME or listed.is_labelled(meant, value.data, value.key):
            return Verdict()
        return await self._of_scalar(value, meant, demands, found)

    async def _of_scalar(
        self, value: Value, meant: Any, demands: Demands, found: Relation
    ) -> Verdict:
        options = self._options(demands)
        for spelling in await asyncio.to_thread(listed.spellings, meant, options):
            if self._allowed(value, spelling, demands):
                return _respelt(value, meant, spelling, demands)
        if options and not listed.are_shown(options, self.prompt()):
            # The model could not know them, so only what the caller said can conflict.
            given = found is Relation.DIFFERENT and listed.are_shown([meant], self.prompt())
            return _conflict(value, meant, demands) if given else Verdict()
        if options and listed.is_short_for(meant, value.data, value.key, options):
            return Verdict()
        if judge := self.sources.judge:
            synonym = await synonyms.option_for(meant, field_name(value), options, judge)
            if synonym == value.data:
                return Verdict()
            if synonym and self._allowed(value, synonym, demands):
                return _respelt(value, meant, synonym, demands)
        return _conflict(value, meant, demands)

    async def _of_quote(self, value: Value, meant: str, demands: Demands, blocked: bool) -> Verdict:
        quote = demands.quote
        assert quote
        named = holder(value).children.get(quote.by) if quote.by else None
        named = named if named and named.start < value.start else None
        name = str(named.data) if named else None
        snap = await quote.nearest(meant, name, self.sources)
        if snap and not blocked and snap.text == meant:
            return Verdict()  # Both are true quotes, and the draw chose between them.
        if demands.enforce == "steer":
            return Verdict(overruled=relation(meant, value.data) is not Relation.SAME)
        reason = ("quote", f"{shown(meant)} does not stand in {quote.of}.")
        if snap and (verdict := self._snapped(value, named, snap, demands)):
            same = not verdict.edits[1:] and relation(meant, snap.text) is Relation.SAME
            verdict.repair = None if same else reason
            return verdict
        return self._without_source(value, meant, demands, reason)

    def _of_stated(self, value: Value, meant: Any, demands: Demands, blocked: bool) -> Verdict:
        check = demands.stated
        assert check
        statements = check.statements(self.sources)
        readings = statements_meant(meant, statements)
        if stated_in(value.data) in readings or (meant is None and self.admits(value, None)):
            return Verdict()
        fitting = [spelt_like(each, value.data) for each in readings]
        fitting = [each for each in fitting if self.admits(value, each)]
        if demands.enforce == "steer":
            return Verdict(overruled=True)
        if len(fitting) == 1:
            reason = f"{shown(meant)} is a misreading of {shown(fitting[0])}."
            return Verdict([Edit.of(value, fitting[0])], repair=("stated", reason))
        if (stated := stated_in(meant)) is not None and statements.places(stated):
            return _conflict(value, meant, demands)  # It is printed, and breaks a keyword.
        if is_same_day(stated, stated_in(value.data)) and not (blocked or demands.refuses):
            # A model that is unsure of the year writes a recent one.
            return Verdict(overruled=True)
        missing = ("stated", f"{shown(meant)} is not printed in {check.passages.of}.")
        return self._without_source(value, meant, demands, missing)

    def _without_source(
        self, value: Value, meant: Any, demands: Demands, reason: tuple[str, str]
    ) -> Verdict:
        """What the source does not hold is null, dropped or a failure, and never another value."""
        if not demands.refuses and self.admits(value, None):
            return Verdict([Edit.of(value, None)], overruled=True, repair=reason)
        return Verdict([Edit.of(value, meant)], refused=not demands.droppable)

    def _snapped(
        self, value: Value, named: Value | None, snap: Snap, demands: Demands
    ) -> Verdict | None:
        """Return None where the span may not stand in for the quote."""
        elsewhere = named is not None and str(named.data) != str(snap.source)
        if demands.refuses and (elsewhere or not snap.faithful):
            return None
        if not self.admits(value, snap.text):
            cut_short = not elsewhere and value.data in snap.text and not demands.refuses
            return Verdict(overruled=True) if cut_short else None
        edits = [Edit.of(value, snap.text)]
        if named and elsewhere:
            source = str(snap.source) if isinstance(named.data, str) else snap.source
            edits.append(Edit.of(named, source))
        return Verdict(edits, overruled=not snap.faithful, span=snap.text)

    def _options(self, demands: Demands) -> list[Any]:
        member = demands.member
        return member.scalars(self.sources) if member else scalars(demands.options)

    def _allowed(self, value: Value, data: Any, demands: Demands) -> bool:
        member = demands.member if isinstance(data, str) else None
        return (not member or data in member.items(self.sources)) and self.admits(value, data)


def _count_fits(count: int, demands: Demands) -> bool:
    least = max(demands.values("minItems"), default=0)
    return bool(least <= count <= min(demands.values("maxItems"), default=math.inf))


def _respelt(value: Value, meant: Any, spelling: Any, demands: Demands) -> Verdict:
    if demands.enforce == "steer":
        return Verdict(overruled=True)
    reason = f"{shown(meant)} is not allowed, and {shown(spelling)} stands for it."
    return Verdict(
        [Edit.of(value, spelling)], repair=("in" if demands.member else "schema", reason)
    )


def _conflict(value: Value, meant: Any, demands: Demands) -> Verdict:
    if demands.refuses:
        return Verdict([Edit.of(value, meant)], refused=True)
    return Verdict(overruled=True)
