"""Where a text stands in its grammar, and the shortest way from there to an end.

This is an Earley recogniser whose sets are interned. Two texts that leave the same work to do
reach the same `State`, whatever free text they hold, and each transition is computed once.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

from gadserve.constraint.expand import Byte, Lengths, Part, options
from gadserve.constraint.expr import Grammar, Mark, Ref

_ids = itertools.count(1)


class _Rest:
    """What is left of one rule, as a linked list. The last link holds the rule's name."""

    __slots__ = ("expansion", "length", "next", "part", "rule", "slot")

    def __init__(self, part: Part | None, after: _Rest | None, length: float, rule: str) -> None:
        self.part, self.length, self.rule = part, length, rule
        self.next: _Rest = after or self
        self.expansion: list[_Rest] | None = None
        self.slot: int = after.slot if after else -1
        if isinstance(part, Byte) and part.slot is not None:
            self.slot = part.slot


class _Frame:
    """The rules called at one position, each with the items that wait for it."""

    __slots__ = ("callers", "lengths")

    def __init__(self, calls: frozenset[tuple[str, _Rest, _Frame | None]]) -> None:
        self.callers: dict[str, list[_Item]] = defaultdict(list)
        self.lengths: dict[str, float] = defaultdict(lambda: math.inf, {"": 0})
        for rule, rest, frame in calls:
            self.callers[rule].append((rest, frame or self))
        changed = True
        while changed:  # Left recursion makes a frame its own caller.
            changed = False
            for rule, rest, frame in calls:
                length = rest.length + (frame or self).lengths[rest.rule]
                if length < self.lengths[rule]:
                    self.lengths[rule], changed = length, True


_Item = tuple[_Rest, _Frame]


class State:
    """A position in the grammar. `distance` is the fewest bytes to an accepting one."""

    __slots__ = ("_edges", "_moves", "_tracker", "distance", "flags", "id", "marks", "slots")

    def __init__(
        self, tracker: Tracker, items: frozenset[_Item], marks: frozenset[Mark], accepting: bool
    ) -> None:
        self._tracker, self.marks, self.id = tracker, marks, next(_ids)
        self._moves = [
            (rest.part.low, rest.part.high, rest.next, frame)
            for rest, frame in items
            if isinstance(rest.part, Byte)
        ]
        self._edges: dict[int, State | None] = {}
        self.slots = frozenset(rest.slot for rest, _ in items if rest.slot >= 0)
        self.flags = 0
        for mark in marks:
            self.flags |= int(mark.flag)
        lengths = (rest.length + frame.lengths[rest.rule] for rest, frame in items)
        self.distance = 0 if accepting else min(lengths, default=math.inf)

    def step(self, byte: int) -> State | None:
        try:
            return self._edges[byte]
        except KeyError:
            seeds = frozenset((r, f) for low, high, r, f in self._moves if low <= byte <= high)
            state = self._edges[byte] = self._tracker.state(seeds) if seeds else None
            return state

    def after(self, data: bytes) -> State | None:
        state = self
        for byte in data:
            if (following := state.step(byte)) is None:
                return None
            state = following
        return state

    def next_bytes(self) -> set[int]:
        return {byte for low, high, _, _ in self._moves for byte in range(low, high + 1)}

    def closing(self) -> bytes:
        """Return a shortest text that completes the document."""
        state, text = self, bytearray()
        while state.distance:
            best = [
                (low, high)
                for low, high, rest, frame in state._moves
                if rest.length + frame.lengths[rest.rule] < state.distance
            ]
            liked = [byte for byte in b"a0" if any(low <= byte <= high for low, high in best)]
            text.append(liked[0] if liked else min(low for low, _ in best))
            state = state.step(text[-1]) or state
        return bytes(text)


class Tracker:
    def __init__(self, grammar: Grammar) -> None:
        self._rules = grammar.rules
        self._length = Lengths(grammar.costs)
        self._rests: dict[object, _Rest] = {}
        self._frames: dict[object, _Frame] = {}
        self._states: dict[object, State] = {}
        top = self._push((Ref(grammar.root),), self._end(""))
        self.start = self.state(frozenset([(top, _Frame(frozenset()))]))

    def __len__(self) -> int:
        """A measure of the memory held: the interned objects."""
        return len(self._rests) + len(self._frames) + len(self._states)

    def state(self, seeds: frozenset[_Item]) -> State:
        if seeds not in self._states:
            key = self._close(seeds)
            if key not in self._states:
                self._states[key] = State(self, *key)
            self._states[seeds] = self._states[key]
        return self._states[seeds]

    def _close(self, seeds: frozenset[_Item]) -> tuple[frozenset[_Item], frozenset[Mark], bool]:
        # A frame of None is the one being made here.
        todo: list[tuple[_Rest, _Frame | None]] = list(seeds)
        seen, waiting, marks, accepting = set(), [], set(), False
        calls: set[tuple[str, _Rest, _Frame | None]] = set()
        while todo:
            rest, frame = item = todo.pop()
            if item in seen or rest.length == math.inf:
                continue
            seen.add(item)
            part = rest.part
            if isinstance(part, Byte):
                waiting.append(item)
            elif part is None:
                accepting |= not rest.rule
                todo += frame.callers.get(rest.rule, ()) if frame else ()
            elif isinstance(part, Mark):
                marks.add(part)
                todo.append((rest.next, frame))
            elif isinstance(part, Ref):
                # A tail call returns to the caller's callers, so right recursion does not deepen.
                tail = frame.callers.get(rest.rule) if frame and rest.next.part is None else None
                callers: list[tuple[_Rest, _Frame | None]] = (
                    [*tail] if tail else [(rest.next, frame)]
                )
                calls.update((part.name, *caller) for caller in callers)
                todo.append((self._push((self._rules[part.name],), self._end(part.name)), None))
                if self._length(part) == 0:
                    todo.append((rest.next, frame))
            else:
                if rest.expansion is None:
                    rest.expansion = [self._push(option, rest.next) for option in options(part)]
                todo += [(expanded, frame) for expanded in rest.expansion]
        if (key := frozenset(calls)) not in self._frames:
            self._frames[key] = _Frame(key)
        items = frozenset((rest, frame or self._frames[key]) for rest, frame in waiting)
        return items, frozenset(marks), accepting

    def _end(self, rule: str) -> _Rest:
        if rule not in self._rests:
            self._rests[rule] = _Rest(None, None, 0, rule)
        return self._rests[rule]

    def _push(self, parts: tuple[Part, ...], rest: _Rest) -> _Rest:
        for part in reversed(parts):
            if (known := self._rests.get((part, rest))) is None:
                known = _Rest(part, rest, self._length(part) + rest.length, rest.rule)
                self._rests[part, rest] = known
            rest = known
        return rest
