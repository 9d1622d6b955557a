"""Follow one text through its grammar, and through the rules on its strings."""

from __future__ import annotations

import json
from collections.abc import Mapping
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from gadserve.constraint.expr import Flag, Slot
from gadserve.constraint.json.document import Document
from gadserve.constraint.spans import SpanReader, Spans
from gadserve.constraint.tracker import State
from gadserve.constraint.vocabulary import Bools, Vocabulary, count_characters
from gadserve.index.matching import Next, SpanMatcher

_KEY, _VALUE, _BEGIN = int(Flag.KEY), int(Flag.VALUE), int(Flag.BEGIN)
_SHORT = 128  # No token adds more characters than this.
_KEPT_BYTES = 16 << 20


class Cursor(NamedTuple):
    state: State
    text: bytes = b""
    opened: int = -1  # Where the body of the string being written starts.
    crossed: int = 0  # The flags of every position that the last piece went through.
    in_key: bool = False
    document: int = 0  # Where the JSON document being written starts.

    @classmethod
    def at(cls, start: State) -> Cursor:
        return cls(start, in_key=bool(start.flags & _KEY))

    def advance(self, data: bytes) -> Cursor | None:
        state, text, opened, _, in_key, document = self
        crossed = 0
        for offset, byte in enumerate(data, len(text) + 1):
            if (following := state.edges.get(byte) or state.step(byte)) is None:
                return None
            state = following
            if not state.slots:
                opened = -1
            elif opened < 0:
                opened = offset
            if flags := state.flags:
                crossed |= flags
                in_key = bool(flags & _KEY) or (in_key and not flags & _VALUE)
                document = offset if flags & _BEGIN else document
        return tuple.__new__(Cursor, (state, text + data, opened, crossed, in_key, document))


class StringRules:
    """Lengths, unrepeated keys, and the request's quotes and sets, for one text."""

    def __init__(
        self,
        slots: list[Slot],
        spans: Mapping[str, Spans] = {},
        matchers: Mapping[str, SpanMatcher] = {},
    ) -> None:
        self._slots = slots
        readers = {each: SpanReader(matchers[each.index], each.by) for each in {*spans.values()}}
        self._readers = {site: readers[each] for site, each in spans.items()}
        self._steering: dict[frozenset[int], list[SpanReader]] = {}
        self._scanned = (0, b"", Document())
        self._named: tuple[object, str | None] = (None, None)  # The last answer of `passage`.

    def reader(self, slot: int) -> SpanReader | None:
        for site in self._slots[slot].sites:
            if site in self._readers:
                return self._readers[site]
        return None

    def steering(self, cursor: Cursor) -> list[SpanReader]:
        """Return the spans that bind the string being written, if every reading of it has some."""
        if (known := self._steering.get(slots := cursor.state.slots)) is None:
            found = list(filter(None, map(self.reader, slots)))
            known = self._steering[slots] = found if len(found) == len(slots) else []
        return known

    def key(self, cursor: Cursor, entered: set[int]) -> tuple[int, ...] | None:
        """Return what the rules' verdicts on the next token depend on, or None for the whole text.

        `entered` are the slots of the later strings that the token may write into.
        """
        key: list[int] = []
        for number in entered if self._readers else ():
            if self.reader(number):
                return None
        for number in cursor.state.slots:
            slot = self._slots[number]
            if slot.key or self.reader(number):
                return None
            if slot.min_length or slot.max_length is not None:
                size = count_characters(cursor.text[cursor.opened :])
                room = _SHORT if slot.max_length is None else slot.max_length - size
                key += min(room, _SHORT), min(max(slot.min_length - size, 0), _SHORT + 1)
        return tuple(key)

    def binding(self, cursor: Cursor) -> bool:
        """Whether a rule could forbid the next token of the string being written."""
        if self.steering(cursor):
            return True
        slots, size = cursor.state.slots, len(cursor.text) - cursor.opened
        unbound = [number for number in slots if not self._binds(number, size)]
        return len(unbound) < len(slots) and not any(self._slots[n].free for n in unbound)

    def allows(self, cursor: Cursor, data: bytes) -> bool:
        """Whether `data` may come next, as far as strings go."""
        at = cursor
        for piece in filter(None, data.replace(b'"', b'\xff"\xff').split(b"\xff")):
            if (following := at.advance(piece)) is None:
                return False
            if at.opened >= 0 > following.opened and not self._holds(cursor, at, closed=True):
                return False
            at = following
        return at.opened < 0 or self._holds(cursor, at, closed=False)

    def following(self, cursor: Cursor, vocabulary: Vocabulary) -> Next | None:
        """As `continuations`, but as sets. None unless the string has one reading, with spans."""
        if len(readers := self.steering(cursor)) != 1:
            return None
        (reader,), (number,), content = readers, cursor.state.slots, cursor.text[cursor.opened :]
        room = self._room(number, content)
        return reader.following(content, self.passage(cursor, reader), vocabulary, room)

    def continuations(self, cursor: Cursor, vocabulary: Vocabulary) -> Bools:
        """Return which tokens may go on with the string, for those with no quotation mark."""
        content, allowed = cursor.text[cursor.opened :], np.zeros(vocabulary.size, np.bool_)
        for number in cursor.state.slots:
            reader, room = self.reader(number), self._room(number, content)
            if reader:
                passage = self.passage(cursor, reader)
                allowed[list(reader.following(content, passage, vocabulary, room).tokens)] = True
            else:
                fits = True if room is None else vocabulary.characters <= min(room, _SHORT)
                # The position's mask holds what any reading allows, not what this one does.
                shared = len(cursor.state.slots) > 1 and not self._binds(number, len(content))
                allowed |= fits & _keeping(cursor.state, number, vocabulary) if shared else fits
        return allowed

    def may_close(self, cursor: Cursor) -> bool:
        return self._holds(cursor, cursor, closed=True)

    def passage(self, cursor: Cursor, reader: SpanReader) -> str | None:
        """Return the id of the passage that the model named for a quote, if it did."""
        if not reader.by:
            return None
        if (key := (cursor.text[: cursor.opened], reader.by)) != self._named[0]:
            named = self.siblings(cursor).get(reader.by)
            self._named = key, None if named is None else str(named)
        return self._named[1]

    def siblings(self, cursor: Cursor) -> dict[object, object]:
        """Return the members so far of the object being written."""
        start, scanned, document = self._scanned
        text = cursor.text if cursor.opened < 0 else cursor.text[: cursor.opened]
        if text != scanned or start != cursor.document:
            if start != cursor.document or not text.startswith(scanned[: document.offset]):
                document = Document(cursor.document)
            self._scanned = (cursor.document, text, document.feed(text))
        return document.open.data if document.open and isinstance(document.open.data, dict) else {}

    def _binds(self, number: int, size: int) -> bool:
        slot = self._slots[number]
        near = slot.max_length is not None and size + _SHORT > slot.max_length
        return bool(near or slot.min_length or slot.key or self.reader(number))

    def _room(self, slot: int, content: bytes) -> int | None:
        """Return how many characters the next token may add, if there is a limit."""
        if (most := self._slots[slot].max_length) is None:
            return None
        size = count_characters(content)
        # Within an escape, a byte goes on with a character that is counted already.
        escaping = count_characters(content + b"0") == size
        return most - size + escaping

    def _holds(self, cursor: Cursor, at: Cursor, closed: bool) -> bool:
        content = at.text[at.opened :]
        for number in at.state.slots:
            slot, reader, size = self._slots[number], self.reader(number), 0
            if slot.min_length or slot.max_length is not None:
                size = count_characters(content)
            if slot.max_length is not None and size > slot.max_length:
                continue
            if closed and size < slot.min_length:
                continue
            room = None if slot.max_length is None else slot.max_length - size
            if reader and not reader.allows(content, self.passage(cursor, reader), closed, room):
                continue
            same_string = closed and slot.key and cursor.opened == at.opened
            if same_string and json.loads(b'"' + content + b'"') in self.siblings(cursor):
                continue
            return True
        return False


@cached(LRUCache(_KEPT_BYTES, len), key=lambda state, slot, _: (state.id, slot), lock=Lock())
def _keeping(state: State, slot: int, vocabulary: Vocabulary) -> Bools:
    """Return the tokens after which the string can still be read as this slot's."""

    def keeps(data: bytes) -> bool:
        following = state.after(data)
        return following is not None and slot in following.slots

    firsts = [byte for byte in state.next_bytes() if keeps(bytes([byte]))]
    kept: Bools = np.isin(vocabulary.first_byte, firsts)
    tokens = np.flatnonzero(kept)
    kept[tokens] = [keeps(vocabulary.tokens[token]) for token in tokens]
    return kept
