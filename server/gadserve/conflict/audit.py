"""Go through the documents of one candidate, and settle each value that a mask may have bent."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gadserve import tuning
from gadserve.checks.base import Sources, holder, is_number
from gadserve.checks.plan import CheckPlan
from gadserve.conflict import suspects
from gadserve.conflict.demands import Demands
from gadserve.conflict.edits import encode
from gadserve.conflict.probe import Prober
from gadserve.conflict.verdicts import Arbiter, Verdict
from gadserve.constraint.expr import Slot
from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.search.tree import Node, within

_LONGEST_RESPELT = 64  # Bytes. A stream holds a value back for no longer, but for a quote.


class Bend(NamedTuple):
    """A value that is not what the model meant."""

    document: int  # Its number among those of the text.
    value: Value
    meant: Any
    verdict: Verdict


@dataclass
class Audit:
    """Call `examine` on ever longer prefixes of one draw. `start` is its grammar's first cursor."""

    prober: Prober
    prompt: Callable[[], str]
    sources: Sources
    start: Callable[[], Cursor]
    slots: Callable[[], list[Slot]]
    bends: list[Bend] = field(default_factory=list)
    _done: set[Value] = field(default_factory=set)
    _text: bytes = b""
    _cursor: Cursor | None = None

    def is_needed(self, nodes: list[Node]) -> bool:
        greedy = self.prober.search.tree.greedy
        return any(suspects.is_lossy(node, greedy) for node in nodes)

    async def examine(
        self, index: int, plan: CheckPlan, root: Value, nodes: list[Node], text: bytes
    ) -> None:
        """Settle the values of a document that have closed since the last call."""
        self._text, greedy = text, self.prober.search.tree.greedy
        arbiter = Arbiter(self.sources, self._admits, self.prompt)
        for value, demands in self._closed(root, Demands.at(plan)):
            spans = suspects.windows(value, demands, text)
            own = list(dict.fromkeys(node for span in spans for node in within(nodes, *span)))
            suspect_tokens = suspects.suspects(own, greedy)
            if not suspect_tokens or _names_a_passage(value, plan):
                continue
            if not await arbiter.may_conflict(demands):
                continue
            signs = is_number(value.data) and not self._begins(value, b"-")
            meant = await self.prober.value(value, suspect_tokens, own[-1], signs)
            if meant is None or meant.data == value.data:
                continue
            left = sum(node.step.kept if demands.stated else node.step.passed for node in own)
            verdict = await arbiter.verdict(value, meant.data, demands, left < tuning.FORCED_VALUE)
            if verdict != Verdict():
                self.bends.append(Bend(index, value, meant.data, verdict))

    def _closed(self, value: Value, demands: Demands) -> Iterator[tuple[Value, Demands]]:
        if not demands.narrows:
            return
        for key, child in value.children.items():
            if child not in self._done:
                yield from self._closed(child, demands.below(key))
        if value.end is not None and value not in self._done:
            self._done.add(value)
            yield value, demands

    def admits(self, text: bytes, value: Value, data: Any) -> bool:
        """Whether the grammar would let other data through in the place of a value of the text."""
        self._text = text
        return self._admits(value, data)

    def _admits(self, value: Value, data: Any) -> bool:
        after = self._begins(value, encode(data))
        # A number may be no more than the beginning of one that is allowed.
        return bool(after and (not after.state.distance or after.state.next_bytes() & {*b",]}"}))

    def _begins(self, value: Value, written: bytes) -> Cursor | None:
        """Return where the grammar stands if these bytes take the value's place, if they may."""
        known = self._cursor
        known = known if known and len(known.text) <= value.start else self.start()
        cursor = self._cursor = known.advance(self._text[len(known.text) : value.start])
        allowed = cursor and StringRules(self.slots()).allows(cursor, written)
        return cursor.advance(written) if cursor and allowed else None


def unsettled(plan: CheckPlan, document: Document, size: int) -> float:
    """Return from which byte a value that is being written may yet be edited."""
    container = document.open
    if container is None:
        path: tuple[str | int, ...] | None = None if document.root else ()
    elif isinstance(container.data, list):
        path = (*container.path, len(container.data))
    else:
        path = (*container.path, document.key[0]) if document.key else None
    if path is None or size - document.offset > _LONGEST_RESPELT:
        return math.inf
    demands = Demands.at(plan, path)
    is_short = any(most <= _LONGEST_RESPELT for most in demands.values("maxLength"))
    return document.offset if is_short or suspects.is_shaped(demands) else math.inf


def _names_a_passage(value: Value, plan: CheckPlan) -> bool:
    """Such an id is right if its quote is, whichever id the model began with."""
    if not isinstance(value.key, str) or not value.parent:
        return False
    demands = Demands.at(plan, holder(value).path)
    names = {name for part in demands.parts for name in part.get("properties", ())}
    siblings = (demands.below(name) for name in names)
    quotes = (each.quote or each.below(0).quote for each in siblings)
    return any(quote and quote.by == value.key for quote in quotes)
