"""Make the quotes that are a claim's evidence whole sentences, and ones that bear it out.

The claim itself is never changed to fit. Where nothing supports it, it becomes null if it may.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gadserve.checks.base import Sources, holder, shown
from gadserve.checks.plan import CheckPlan
from gadserve.checks.quote import Quote
from gadserve.checks.supported import Supported, scores
from gadserve.checks.visit import Due, Visit
from gadserve.constraint.json.document import Document, Value
from gadserve.judging.base import Pair
from gadserve.quoting.sentences import Excerpt

_SENTENCES_TRIED = 3


class Change(NamedTuple):
    value: Value
    data: Any
    reason: str | None = None  # None where the value only grew to whole sentences, or shrank.
    overrules: bool = False
    is_quote: bool = False


@dataclass
class Citing:
    """Call `changes` on ever longer prefixes of one candidate."""

    plan: CheckPlan
    sources: Sources
    _done: set[tuple[object, ...]] = field(default_factory=set)

    async def changes(self, text: bytes, admits: Callable[[Value, Any], bool]) -> list[Change]:
        """Return those for the claims whose objects have closed since the last call."""
        dues = Visit(self.plan, Document().feed(text), final=True).run().due
        dues = [due for due in dues if not due.scope.report and due.scope.enforce != "verify"]
        quotes = {due.value: due.check for due in dues if isinstance(due.check, Quote)}
        claims = [due for due in dues if isinstance(due.check, Supported)]
        changes: list[Change] = []
        for due in claims:
            if holder(due.value).end is not None and due.value.path not in self._done:
                self._done.add(due.value.path)
                is_alone = sum(holder(each.value) is holder(due.value) for each in claims) == 1
                changes += await _Claim(due, quotes, self.sources, admits, is_alone).changes()
        return changes


class _Claim:
    """`is_alone` says that no other claim of its object may rest on its evidence."""

    def __init__(
        self,
        due: Due,
        quotes: Mapping[Value, Quote],
        sources: Sources,
        admits: Callable[[Value, Any], bool],
        is_alone: bool,
    ) -> None:
        assert isinstance(due.check, Supported)
        self._due, self._check, self._sources = due, due.check, sources
        self._admits, self._is_alone = admits, is_alone
        self._claim = due.check.claim(due.value, sources)
        self._evidence = due.check.evidence(due.value)
        self._quotes = {value: quotes[value] for value in self._evidence if value in quotes}

    async def changes(self) -> list[Change]:
        texts = {value: await self._in_sentences(value) for value in self._evidence}
        widened = [Change(value, text, is_quote=True) for value, text in texts.items() if text]
        widened = [change for change in widened if change.data != change.value.data]
        found = await self._check.support(
            self._claim, [*filter(None, texts.values())], self._sources
        )
        if found >= self._check.threshold:
            return widened
        if recited := await self._recited():
            return [change for change in widened if change.value is not recited[0].value] + recited
        return self._abstention()

    async def _in_sentences(self, value: Value) -> str | None:
        """Return a text as it is to stand. A quote that its source lacks is no evidence."""
        if not (quote := self._quotes.get(value)):
            return str(value.data)
        source, indexed = quote.passages.source(self._sources), await quote.index(self._sources)
        named = quote.passages.named(value)
        touched = await asyncio.to_thread(source.sentences_of, value.data, named, indexed)
        if not touched:
            return None
        *singles, whole = touched
        best = await self._best(value, singles)
        return best.text if best else whole.text if self._admits(value, whole.text) else value.data

    async def _recited(self) -> list[Change]:
        """Put the sentence that supports the claim best in the place of the first quote."""
        if not (self._quotes and self._is_alone):
            return []
        value, quote = next(iter(self._quotes.items()))
        source, indexed = quote.passages.source(self._sources), await quote.index(self._sources)
        about = self._claim, _SENTENCES_TRIED, indexed
        singles, pairs = await asyncio.to_thread(source.sentences_about, *about)
        if not (best := await self._best(value, singles) or await self._best(value, pairs)):
            return []
        reason = f"{shown(value.data)} does not support {shown(self._due.value.data)}."
        changes = [Change(value, best.text, reason, is_quote=True)]
        if named := holder(value).children.get(quote.by) if quote.by else None:
            name = best.passage if isinstance(named.data, str) else source.id_of(best.passage)
            changes.append(Change(named, name))
        return changes

    async def _best(self, value: Value, excerpts: list[Excerpt]) -> Excerpt | None:
        fitting = [each for each in excerpts if self._admits(value, each.text)]
        found = await scores([Pair(each.text, self._claim) for each in fitting], self._sources)
        if not found or max(found) < self._check.threshold:
            return None
        return fitting[found.index(max(found))]

    def _abstention(self) -> list[Change]:
        """An item that may be dropped is left to fail its check."""
        claim, scope = self._due.value, self._due.scope
        if scope.item or scope.enforce == "steer" or not self._admits(claim, None):
            return []
        changes = [Change(claim, None, f"Nothing supports {shown(claim.data)}.", overrules=True)]
        for member in holder(claim).children.values() if self._is_alone else ():
            if not self._quotes.keys().isdisjoint(member.walk()):
                empty: Any = [] if isinstance(member.data, list) else None
                changes += [Change(member, empty)] if self._admits(member, empty) else []
        return changes
