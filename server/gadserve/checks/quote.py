"""`quote`: the string is a span of a source."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from gadserve.checks.base import Check, CheckResult, Place, Sources, shown, sibling
from gadserve.checks.passages import Passages
from gadserve.constraint.json.document import Value
from gadserve.index.format import Source
from gadserve.index.places import Indexed
from gadserve.quoting.snapping import Snap
from gadserve.quoting.source import Quoted
from gadserve.text.folding import fold


class _Argument(BaseModel, extra="forbid", strict=True):
    of: str
    by: str | None = None
    match: Literal["whitespace", "exact"] = "whitespace"


class Quote(Check):
    steers = True

    def __init__(self, argument: Any) -> None:
        parsed = _Argument.model_validate(argument)
        self.of, self.by, self._folds = parsed.of, parsed.by, parsed.match != "exact"
        self.passages = Passages(parsed.of, parsed.by)
        self.reads = frozenset([parsed.by] if parsed.by else [])

    def flaw(self, place: Place) -> str | None:
        return self.passages.flaw(place) or place.lacks("string")

    async def prepare(self, sources: Sources) -> None:
        await self.index(sources)

    async def index(self, sources: Sources) -> Indexed:
        quoted, folds = self.passages.source(sources), self._folds
        if folds not in quoted.indexed:
            source = Source(list(quoted.texts.values()), list(quoted.texts), folds)
            quoted.indexed[folds] = await sources.indexes.get(source, sources.salt)
        return quoted.indexed[folds]

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        quoted, indexed = self.passages.source(sources), await self.index(sources)
        if quoted.is_short:
            return self._judge(values, quoted, indexed)
        return await asyncio.to_thread(self._judge, values, quoted, indexed)

    async def nearest(self, meant: str, named: str | None, sources: Sources) -> Snap | None:
        indexed = await self.index(sources)
        return await asyncio.to_thread(self.passages.source(sources).nearest, meant, named, indexed)

    def _judge(
        self, values: Sequence[Value], quoted: Quoted, indexed: Indexed
    ) -> list[CheckResult]:
        """Give each mention of one text the next place where it stands, and then the first."""
        mentions: dict[tuple[str, str], list[Value]] = defaultdict(list)
        for value in dict.fromkeys(values):  # Two branches of a schema may lead to one value.
            mentions[self._mention(value)].append(value)
        found: dict[Value, CheckResult] = {}
        for same in mentions.values():
            results = self._results(same[0], len(same), quoted, indexed)
            found |= dict.fromkeys(same, results[0]) | dict(zip(same, results, strict=False))
        return [found[value] for value in values]

    def _mention(self, value: Value) -> tuple[str, str]:
        """Return what is equal for two values that quote the same words of the same passages."""
        text = value.data if isinstance(value.data, str) else ""
        named = repr(sibling(value, self.by)) if self.by else ""
        return fold(text) if self._folds else text, named

    def _results(
        self, value: Value, most: int, quoted: Quoted, indexed: Indexed
    ) -> list[CheckResult]:
        """Return the first places of the quote, or else its fault."""
        if not isinstance(value.data, str) or not value.data.strip():
            return [CheckResult("A quote must be a string that is not empty.")]
        if fault := self.passages.naming_fault(value, quoted):
            return [CheckResult(fault)]
        name, where = self.passages.named(value), self.passages.where(value)
        if spans := indexed.find(value.data, name, most):
            return [CheckResult(span=(quoted.ids[at], start, end)) for at, start, end in spans]
        texts = quoted.texts.values() if name is None else [quoted.texts[name]]
        if any(value.data in text for text in texts):
            return [CheckResult(f"{shown(value.data)} cuts a word or a number of {where}.")]
        return [CheckResult(f"{shown(value.data)} does not stand in {where}.")]
