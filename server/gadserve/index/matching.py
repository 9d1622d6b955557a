"""Read strings in an index."""

from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from gadserve.index.format import MARK, Index

Ints = NDArray[np.integer]
Matches = NDArray[np.integer]  # A row for each way to read a string. `kernels` has the columns.

_WIDE = 256  # From so many on, the tokens that follow a string are worth keeping.
_ENTRY_BYTES = 400
_MARK = bytes([MARK])


class Trie(NamedTuple):
    """The vocabulary. A node's edges run from its first one to the next node's, by byte."""

    first_edges: Ints
    edge_bytes: Ints
    children: Ints
    token_at: Ints  # Of each node, or -1.


class SpanMatcher:
    """Strings are given as JSON writes them. One matcher serves all who use its index."""

    def __init__(self, index: Index) -> None:
        from gadserve.index import kernels  # numba is slow to import, and a compile needs none.

        self._kernels, self.index = kernels, index
        self._sections = np.frombuffer(index.sections, np.int32)
        self._order = np.frombuffer(index.order, np.int32)
        self._arrays = (np.frombuffer(index.data, np.uint8), self._order)
        self._spellings = self._section(len(self._sections) - 2)
        self._wide: LRUCache[tuple[bytes, int], Ints] = LRUCache(
            len(index.data), lambda tokens: tokens.nbytes + _ENTRY_BYTES
        )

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

    def read(self, matches: Matches, text: bytes) -> Matches:
        codes = np.frombuffer(text, np.uint8)
        return self._kernels.read(*self._arrays, self._spellings, matches, codes)

    def ended(self, matches: Matches) -> Matches:
        """Return the matches with which a string may end."""
        return self._kernels.ended(*self._arrays, matches)

    def can_end(self, matches: Matches, room: int) -> bool:
        """Whether the string can end within so many more characters."""
        return self._kernels.can_end(*self._arrays, matches, room)

    def following(self, matches: Matches, trie: Trie, characters: Ints, room: int | None) -> Ints:
        """Return the tokens that may come next and leave the string an end within `room`."""
        key = (matches.tobytes(), -1 if room is None else room)
        if (tokens := self._wide.get(key)) is None:
            tokens = self._kernels.following(
                *self._arrays, self._spellings, matches, tuple(trie), characters, key[1]
            )
            if _WIDE < len(tokens) < (self._wide.maxsize - _ENTRY_BYTES) / tokens.itemsize:
                self._wide[key] = tokens
        return tokens

    def count(self, matches: Matches) -> int:
        """Return a number that grows with each further place where the string stands."""
        return int((matches[:, 1] - matches[:, 0]).sum())

    def suffixes(self, match: Ints) -> Ints:
        """Return the offsets in the index's data at which a match begins, in no order."""
        return self._order[match[0] : match[1]]

    def ahead(self, matches: Matches, most: int, size: int) -> bytes:
        """Return about so many bytes of the plain text that follows, if it has few places."""
        if not len(matches):
            return b""
        first, past, depth, *_ = matches[0].tolist()
        offset = int(self._order[first]) + depth
        text = self.index.data[offset : offset + size] if past - first <= most else b""
        return text.replace(_MARK, b"")

    def _section(self, number: int) -> tuple[int, int]:
        return int(self._sections[number]), int(self._sections[number + 1])
