"""`quote`: the string is a span of a source."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, Literal

from pydantic import BaseModel

from gadserve.checks.base import Check, CheckResult, Sources, shown, sibling
from gadserve.constraint import spans
from gadserve.constraint.json.document import Value
from gadserve.errors import InvalidConstraint
from gadserve.quoting.passages import Passages
from gadserve.quoting.snapping import Snap, Snapper
from gadserve.text.folding import fold

_ROLES = {"messages.user": "user", "messages.tool": "tool"}
_SHORT_SOURCE = 20_000  # Characters. A longer one is prepared on a thread.


class _Argument(BaseModel, extra="forbid", strict=True):
    of: str
    by: str | None = None
    match: Literal["whitespace", "exact"] = "whitespace"


class Quote(Check):
    steers = True

    def __init__(self, argument: Any) -> None:
        parsed = _Argument.model_validate(argument)
        self.of, self.by, self._exact = parsed.of, parsed.by, parsed.match == "exact"
        self.reads = frozenset([parsed.by] if parsed.by else [])

    def passages(self, sources: Sources) -> dict[str, tuple[str | int, str]]:
        """Map each passage's id, as a string, to the id itself and the text."""
        if (key := ("passages", self.of)) not in sources.prepared:
            data = (
                sources.messages.get(_ROLES[self.of], [])
                if self.of in _ROLES
                else sources.named(self.of)
            )
            data = {self.of: data} if isinstance(data, str) else data
            listed = data if isinstance(data, list) else [data]
            pairs = list(data.items() if isinstance(data, dict) else enumerate(listed))
            if not all(isinstance(text, str) for _, text in pairs):
                raise InvalidConstraint(
                    f"context.{self.of} must be a text, or a list or object of texts.",
                    param="context",
                )
            sources.prepared[key] = {str(name): (name, text) for name, text in pairs}
        return sources.prepared[key]  # type: ignore[no-any-return]

    async def prepare(self, sources: Sources) -> None:
        texts = self._texts(sources)
        if len(texts.text) > _SHORT_SOURCE:
            await asyncio.to_thread(texts.warm, self._exact)

    def spans(self, sources: Sources) -> spans.Spans:
        return spans.of_passages(self._texts(sources), self.by, self._exact)

    def find(self, value: Value, sources: Sources) -> CheckResult:
        return next(self._results(value, sources))

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        """Give each mention of one text the next place where it stands."""
        mentions: dict[tuple[str, str], Iterator[CheckResult]] = {}
        found: dict[Value, CheckResult] = {}
        for value in dict.fromkeys(values):  # Two branches of a schema may lead to one value.
            if (mention := self._mention(value)) not in mentions:
                mentions[mention] = self._results(value, sources)
            found[value] = next(mentions[mention])
        return [found[value] for value in values]

    def nearest(self, meant: str, named: str | None, sources: Sources) -> Snap | None:
        """Return the span that the model meant by a text, from any passage. It may take a while.

        The passage `named` wins where several are about as good.
        """
        if (key := ("snapper", self.of)) not in sources.prepared:
            sources.prepared[key] = Snapper(self._texts(sources))
        snap: Snap | None = sources.prepared[key].nearest(meant, named)
        return snap and snap._replace(source=self.passages(sources)[str(snap.source)][0])

    def _mention(self, value: Value) -> tuple[str, str]:
        """Return what is equal for two values that quote the same words of the same passages."""
        text = value.data if isinstance(value.data, str) else ""
        named = repr(sibling(value, self.by)) if self.by else ""
        return text if self._exact else fold(text), named

    def _texts(self, sources: Sources) -> Passages:
        if (key := ("texts", self.of)) not in sources.prepared:
            texts = {name: text for name, (_, text) in self.passages(sources).items()}
            sources.prepared[key] = Passages(texts)
        return sources.prepared[key]  # type: ignore[no-any-return]

    def _results(self, value: Value, sources: Sources) -> Iterator[CheckResult]:
        """Return each place of the quote and then the first for ever, or for ever its fault."""
        if not isinstance(value.data, str) or not value.data.strip():
            return repeat(CheckResult("A quote must be a string that is not empty."))
        passages, where = self.passages(sources), self.of
        names: Iterable[str] = passages
        if self.by:
            named = sibling(value, self.by)
            if named is None or str(named) not in passages:
                fault = f"{self.by} is {shown(named)}, which names no passage of {where}."
                return repeat(CheckResult(fault))
            names, where = [str(named)], f"passage {shown(named)}"
        places = (
            CheckResult(span=(passages[name][0], start, end))
            for name, start, end in self._texts(sources).find(value.data, names, self._exact)
        )
        if first := next(places, None):
            return chain([first], places, repeat(first))
        if any(value.data in passages[name][1] for name in names):
            return repeat(CheckResult(f"{shown(value.data)} cuts a word or a number of {where}."))
        return repeat(CheckResult(f"{shown(value.data)} does not stand in {where}."))
