"""Where a quote stands in the source's own text."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gadserve.index.format import BLOCK, Index, Origins, as_json, count_plain
from gadserve.index.matching import Matches, SpanMatcher
from gadserve.text.folding import readings


class Span(NamedTuple):
    """Offsets count the code points of the passage as it was given."""

    passage: int
    start: int
    end: int


class Indexed:
    """A source with its index, as the API process keeps it. `key` names it to the engines."""

    def __init__(self, key: str, index: Index, origins: Origins, folds: bool) -> None:
        self.key, self.matcher, self._folds = key, SpanMatcher(index), folds
        self._size = index.size + origins.size
        self._counts = np.frombuffer(origins.counts, np.int32)
        self._shifted = np.frombuffer(origins.shifted, np.int32)
        self._shifts = np.frombuffer(origins.shifts, np.int32)
        self._firsts = np.frombuffer(origins.firsts, np.int32)

    def memory(self) -> int:
        return self._size

    def find(self, quote: str, passage: str | None, most: int) -> list[Span]:
        """Return the first places of a quote with its words whole, in one passage or in all."""
        matcher, start = self.matcher, self.matcher.begin(passage)
        ended = matcher.ended(self._read(start, readings(quote))) if self._folds else ()
        if not len(ended):
            ended = matcher.ended(matcher.read(start, as_json(quote)).matches)
        lengths: dict[int, int] = {}
        for match in ended:
            offsets = matcher.suffixes(match)
            earliest = np.partition(offsets, most)[:most] if most < len(offsets) else offsets
            lengths |= dict.fromkeys(earliest.tolist(), int(match[2]))
        return [self.span(offset, lengths[offset]) for offset in sorted(lengths)[:most]]

    def span(self, offset: int, length: int) -> Span:
        """Return what a stretch of the index's data stands for."""
        start, end = self._original(offset), self._original(offset + length)
        passage = int(self._firsts.searchsorted(np.int32(start), "right")) - 1
        first = int(self._firsts[passage])
        return Span(passage, start - first, end - first)

    def _read(self, matches: Matches, pieces: Iterable[tuple[str, ...]]) -> Matches:
        for ways in pieces:
            each = [self.matcher.read(matches, as_json(way)).matches for way in ways]
            matches = each[0] if len(each) == 1 else np.unique(np.concatenate(each), axis=0)
            if not len(matches):
                break
        return matches

    def _original(self, offset: int) -> int:
        block = offset // BLOCK
        within = count_plain(self.matcher.index.data[block * BLOCK : offset])
        plain = self._counts[block] + np.int32(within)
        return int(plain + self._shifts[self._shifted.searchsorted(plain, "right") - 1])
