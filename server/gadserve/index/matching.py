"""Read strings in an index."""

from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from gadserve.index.format import MARK, Index

Ints = NDArray[np.integer]
Matches = NDArray[np.integer]  # A row for each way to read a string. `kernels` has the columns.

_ROOM_A_BYTE, _MOST_ROOM = 100, 8 << 20  # For keeping them.
_WIDE = 64  # From so many on, the tokens that follow a string are worth keeping.
_TOKEN_BYTES = 100
_MARK = bytes([MARK])


class Trie(NamedTuple):
    """The vocabulary. A node's edges run from its first one to the next node's, by byte."""

    first_edges: Ints
    edge_bytes: Ints
    children: Ints
    token_at: Ints  # Of each node, or -1.


class Reading(NamedTuple):
    matches: Matches
    may_end: bool
    places: int  # It grows with each further place where the string stands.


class Ahead(NamedTuple):
    """What follows a string. The texts are sorted, so all begin as the first and last both do."""

    first: bytes
    last: bytes
    places: int

    def all_begin_with(self, text: bytes) -> bool:
        return self.first.startswith(text) and self.last.startswith(text)


class Next(NamedTuple):
    tokens: frozenset[int]
    lasts: frozenset[int]  # Those after which the string may end.


def _memory(found: Next) -> int:
    return _TOKEN_BYTES * (len(found.tokens) + len(found.lasts))


class SpanMatcher:
    """Strings are given as JSON writes them. One matcher serves all who use its index."""

    def __init__(self, index: Index) -> None:
        from gadserve.index import kernels  # numba is slow to import, and a compile needs none.

        self._kernels, self.index = kernels, index
        self._sections = np.frombuffer(index.sections, np.int32)
        self._order = np.frombuffer(index.order, np.int32)
        self._arrays = (np.frombuffer(index.data, np.uint8), self._order)
        self._spellings = self._section(len(self._sections) - 2)
        room = min(_ROOM_A_BYTE * len(index.data), _MOST_ROOM)
        self._wide: LRUCache[tuple[bytes, int], Next] = LRUCache(room, _memory)

    def memory(self) -> int:
        return self.index.size + int(self._wide.maxsize)

    @property
    def quotes(self) -> bool:
        """Whether its strings are spans of passages, and not items of a set."""
        return bool(self.index.names)

    @property
    def has_several_passages(self) -> bool:
        return len(self._sections) > 3

    def begin(self, passage: str | None = None) -> Matches:
        """Match the empty string in the passage, or in all if there is no such passage."""
        is_named = passage is not None and self.has_several_passages
        number = self.index.passage_number(passage or "") if is_named else None
        section = self._section(0 if number is None else number + 1)
        return self._kernels.begin(*self._arrays, self._spellings, section)

    def read(self, matches: Matches, text: bytes) -> Reading:
        return Reading._make(self._kernels.read(*self._arrays, self._spellings, matches, text))

    def ended(self, matches: Matches) -> Matches:
        """Return the matches with which a string may end."""
        return self._kernels.ended(*self._arrays, matches)

    def can_end(self, matches: Matches, room: int) -> bool:
        """Whether the string can end within so many more characters."""
        return self._kernels.can_end(*self._arrays, matches, room)

    def following(self, matches: Matches, trie: Trie, characters: Ints, room: int | None) -> Next:
        """Return the tokens that may come next and leave the string an end within `room`."""
        key = (matches.tobytes(), -1 if room is None else room)
        if key in self._wide:
            return self._wide[key]
        tokens, lasts = self._kernels.following(
            *self._arrays, self._spellings, matches, trie, characters, key[1]
        )
        found = Next(frozenset(tokens.tolist()), frozenset(lasts.tolist()))
        if len(tokens) > _WIDE and _memory(found) < self._wide.maxsize:
            self._wide[key] = found
        return found

    def suffixes(self, match: Ints) -> Ints:
        """Return the offsets in the index's data at which a match begins, in no order."""
        return self._order[match[0] : match[1]]

    def ahead(self, matches: Matches, size: int) -> Ahead:
        """Return about so many bytes of the plain text that follows."""
        if not len(matches):
            return Ahead(b"", b"", 0)
        first, past, depth, *_ = matches[0].tolist()
        offsets = int(self._order[first]) + depth, int(self._order[past - 1]) + depth
        texts = [self.index.data[at : at + size].replace(_MARK, b"") for at in offsets]
        return Ahead(texts[0], texts[1], past - first)

    def _section(self, number: int) -> tuple[int, int]:
        return int(self._sections[number]), int(self._sections[number + 1])
