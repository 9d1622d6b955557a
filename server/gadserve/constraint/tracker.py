"""Where a text stands in its grammar, and the shortest way from there to an end.

This is an Earley recogniser whose sets are interned. Two texts that leave the same work to do
reach the same `State`, whatever free text they hold, and each transition is computed once.

Its parts refer to each other by number, in tuples. Python's garbage collector skips those, and
would otherwise stop the engine for a second whenever it went through a full cache of grammars.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache

from msgspec import Struct

from gadserve.constraint.expand import Byte, Lengths, Part, flat_options
from gadserve.constraint.expr import Grammar, Indent, Mark, Ref

_ids = itertools.count(1)
_HERE = -1  # The frame of the position being made.
# By each of its bytes, a range that free text treats alike: 1 to 9, A to Z and a to z.
_ALIKE = {b: run for run in (range(49, 58), range(65, 91), range(97, 123)) for b in run}
_Item = tuple[int, int]  # A rest, and the frame in which its rule was called.
_Call = tuple[str, _Item]  # A rule, and what goes on when it returns.
_Move = tuple[_Item, int, int, float]  # Leads to this item, on these bytes, this far from an end.


class _Rest(Struct, gc=False):
    """What is left of one rule, as a linked list. The last link has no part."""

    part: Part | None
    next: int
    length: float
    rule: str
    slot: int
    expansion: tuple[int, ...] | None = None


class _Frame(Struct, gc=False):
    """The rules called at one position: who waits for each, and the fewest bytes after it."""

    callers: dict[str, tuple[_Item, ...]]
    lengths: dict[str, float]


class State(Struct, eq=False):
    """A position in the grammar."""

    id: int
    distance: float  # The fewest bytes to an accepting position.
    marks: tuple[Mark, ...]  # A document's end comes before the next one's start.
    flags: int
    slots: frozenset[int]
    indent: int  # Within an indent, how many more blanks may come. They change nothing else.
    _tracker: Tracker
    _moves: tuple[_Move, ...]
    edges: dict[int, State | None]  # The steps that are known.
    _next_bytes: frozenset[int] | None = None

    def step(self, byte: int) -> State | None:
        try:
            return self.edges[byte]
        except KeyError:
            seeds = tuple([item for item, low, high, _ in self._moves if low <= byte <= high])
            state = self.edges[byte] = self._tracker.state(seeds) if seeds else None
            if state and (alike := _ALIKE.get(byte)) and self.is_alike_from(alike[0], alike[-1]):
                self.edges.update(dict.fromkeys(alike, state))
            return state

    def after(self, data: bytes) -> State | None:
        state = self
        for byte in data:
            if (following := state.step(byte)) is None:
                return None
            state = following
        return state

    def next_bytes(self) -> frozenset[int]:
        if self._next_bytes is None:
            self._next_bytes = _bytes_of(frozenset([move[1:3] for move in self._moves]))
        return self._next_bytes

    def is_alike_from(self, first: int, last: int) -> bool:
        """Whether all the bytes of a range lead to one position."""
        for _, low, high, _ in self._moves:
            if first < low <= last or first <= high < last:
                return False
        return True

    def closing(self) -> bytes:
        """Return a shortest text that completes the document."""
        state, text = self, bytearray()
        while state.distance:
            best = [(low, high) for _, low, high, far in state._moves if far == state.distance]
            liked = [byte for byte in b"a0" if any(low <= byte <= high for low, high in best)]
            text.append(liked[0] if liked else min(low for low, _ in best))
            state = state.step(text[-1]) or state
        return bytes(text)

    def __repr__(self) -> str:
        return f"State({self.id})"


@lru_cache(4096)
def _bytes_of(ranges: frozenset[tuple[int, int]]) -> frozenset[int]:
    return frozenset(byte for low, high in ranges for byte in range(low, high + 1))


class Tracker:
    def __init__(self, grammar: Grammar) -> None:
        self._rules, self.slots = grammar.rules, grammar.slots
        self._length = Lengths(grammar.costs)
        self._rests: list[_Rest] = []
        self._frames: list[_Frame] = []
        self._rest_numbers: dict[object, int] = {}
        self._frame_numbers: dict[tuple[_Call, ...], int] = {}
        self._states: dict[object, State] = {}
        self._slots: dict[frozenset[int], frozenset[int]] = {}
        top = self._push((Ref(grammar.root),), self._end(""))
        self.start = self.state(((top, self._frame(())),))

    def __len__(self) -> int:
        """A measure of the memory held: the interned objects."""
        return len(self._rests) + len(self._frames) + len(self._states)

    def release(self) -> None:
        """Forget the positions. They form cycles, which only a full collection would free."""
        for state in self._states.values():
            state.edges.clear()
        self._states.clear()
        del self.start

    def state(self, seeds: tuple[_Item, ...]) -> State:
        if (state := self._states.get(seeds)) is None:
            key = (*self._close(seeds), self._indent(seeds))
            if (state := self._states.get(key)) is None:
                state = self._states[key] = self._new_state(*key)
            self._states[seeds] = state
        return state

    def _indent(self, seeds: tuple[_Item, ...]) -> int:
        first = self._rests[seeds[0][0]].part
        if isinstance(first, Indent) and all(self._rests[rest].part == first for rest, _ in seeds):
            return first.most
        return 0

    def _new_state(
        self, items: tuple[_Item, ...], marks: tuple[Mark, ...], accepting: bool, indent: int
    ) -> State:
        moves, flags = [], 0
        for number, frame in items:
            rest = self._rests[number]
            assert isinstance(rest.part, Byte)
            far = rest.length + self._frames[frame].lengths[rest.rule]
            moves.append(((rest.next, frame), rest.part.low, rest.part.high, far))
        for mark in marks:
            flags |= mark.flag
        distance = 0 if accepting else min([move[-1] for move in moves], default=math.inf)
        slots = frozenset([self._rests[number].slot for number, _ in items]) - {-1}
        slots = self._slots.setdefault(slots, slots)
        return State(
            next(_ids), distance, marks, flags, slots, indent, self, tuple(sorted(moves)), {}
        )

    def _close(self, seeds: tuple[_Item, ...]) -> tuple[tuple[_Item, ...], tuple[Mark, ...], bool]:
        """Return the items that wait for a byte, the marks passed, and if the text is whole."""
        rests = self._rests
        if len(seeds) == 1 and _waits(rests[seeds[0][0]]):
            return seeds, (), False  # Within a literal, as most positions are.
        todo, accepting = list(seeds), False
        seen, waiting, marks, calls = set[_Item](), list[_Item](), set[Mark](), set[_Call]()
        for item in todo:
            if item in seen:
                continue
            seen.add(item)
            number, frame = item
            if (rest := rests[number]).length == math.inf:
                continue
            part = rest.part
            if type(part) is Byte:
                waiting.append(item)
            elif part is None:
                accepting |= not rest.rule
                todo += self._callers(rest.rule, frame)
            elif type(part) is Mark:
                marks.add(part)
                todo.append((rest.next, frame))
            elif type(part) is Ref:
                # A tail call returns to the caller's callers, so right recursion does not deepen.
                tail = self._callers(rest.rule, frame) if rests[rest.next].part is None else ()
                calls.update([(part.name, caller) for caller in tail or [(rest.next, frame)]])
                todo.append((self._push((self._rules[part.name],), self._end(part.name)), _HERE))
                if self._length(part) == 0:
                    todo.append((rest.next, frame))
            else:
                todo += zip(rest.expansion or self._expand(rest), itertools.repeat(frame))
        if calls:
            here = self._frame(tuple(sorted(calls)))
            waiting = list({(number, here if at == _HERE else at) for number, at in waiting})
        return tuple(sorted(waiting)), tuple(sorted(marks, key=_ends_first)), accepting

    def _expand(self, rest: _Rest) -> tuple[int, ...]:
        assert rest.part
        rest.expansion = tuple([self._push(each, rest.next) for each in flat_options(rest.part)])
        return rest.expansion

    def _callers(self, rule: str, frame: int) -> tuple[_Item, ...]:
        return () if frame == _HERE else self._frames[frame].callers.get(rule, ())

    def _frame(self, calls: tuple[_Call, ...]) -> int:
        if (here := self._frame_numbers.get(calls)) is not None:
            return here
        here = self._frame_numbers[calls] = len(self._frames)
        placed = [(rule, (rest, here if at == _HERE else at)) for rule, (rest, at) in calls]
        by_rule = itertools.groupby(placed, key=lambda call: call[0])
        callers = {rule: tuple([item for _, item in group]) for rule, group in by_rule}
        lengths = dict.fromkeys(callers, math.inf) | {"": 0}
        self._frames.append(_Frame(callers, lengths))
        changed = True
        while changed:  # Left recursion makes a frame its own caller.
            changed = False
            for rule, (number, frame) in placed:
                rest = self._rests[number]
                length = rest.length + self._frames[frame].lengths[rest.rule]
                if length < lengths[rule]:
                    lengths[rule], changed = length, True
        return here

    def _end(self, rule: str) -> int:
        if rule not in self._rest_numbers:
            self._rest_numbers[rule] = len(self._rests)
            self._rests.append(_Rest(None, -1, 0, rule, -1))
        return self._rest_numbers[rule]

    def _push(self, parts: tuple[Part, ...], number: int) -> int:
        rests, numbers = self._rests, self._rest_numbers
        for part in reversed(parts):
            after, new = rests[number], len(rests)
            if (known := numbers.setdefault((part, number), new)) == new:
                slot, length = after.slot, after.length
                if type(part) is Byte:
                    slot, length = slot if part.slot is None else part.slot, length + 1
                else:
                    length += self._length(part)
                rests.append(_Rest(part, number, length, after.rule, slot))
            number = known
        return number


def _waits(rest: _Rest) -> bool:
    return type(rest.part) is Byte and rest.length < math.inf


def _ends_first(mark: Mark) -> tuple[int, int]:
    return -mark.flag, mark.document
