"""The strings that a request's `context` allows: spans of passages, or items of a set.

They are kept out of the grammar, so a new context costs no compile and evicts nothing.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gadserve.constraint.vocabulary import Ints
from gadserve.quoting.passages import Passages
from gadserve.text.characters import BLANK, among, code_points
from gadserve.text.folding import Folded, other_spellings

SEPARATOR = 0xFF  # Never part of UTF-8.
FAR = 255  # The most that `left` counts.
_ASCII_SIZES = np.array(
    [len(json.dumps(chr(code), ensure_ascii=False)) - 2 for code in range(128)], np.uint8
)
_NONE = np.zeros(0, np.int32)


class Spans(Struct):
    """A string is allowed if it runs from one of `starts` to one of `ends` in `data`.

    On its way it may follow links, which lead to another spelling of a character and back.
    """

    data: bytes  # The texts as JSON writes them, each followed by a separator.
    starts: bytes  # int32 offsets.
    ends: bytes  # int32 offsets.
    left: bytes  # uint8: at each offset, the characters still to begin before the next end.
    links: bytes  # int32: the offsets that they leave, in order, and then those that they reach.
    quote: bool
    by: str | None = None  # The sibling property that names the passage.
    passages: dict[str, tuple[int, int]] = {}  # Where each passage lies in `data`.


class _Detours(NamedTuple):
    """Each text may stand for the characters from its fork to its join."""

    texts: list[str]
    forks: Ints = _NONE
    joins: Ints = _NONE


def of_items(items: Iterable[str]) -> Spans:
    layout = _Layout(list(items), _Detours([]))
    return layout.spans(layout.firsts, layout.separators, quote=False)


def of_passages(texts: Mapping[str, str], by: str | None, exact: bool) -> Spans:
    passages = texts if isinstance(texts, Passages) else Passages(texts)
    layout = _Layout(list(passages.values()), _Detours([]) if exact else _detours(passages.folded))
    visible = ~among(BLANK, layout.codes[: len(passages.text)])
    visible[layout.separators[: len(passages)]] = False
    cuts = ~passages.within_words
    starts, ends = np.flatnonzero(visible & cuts[:-1]), np.flatnonzero(visible & cuts[1:]) + 1
    spans = layout.spans(starts, ends, quote=True)
    ranges = layout.offsets[np.array(list(passages.ranges.values()), np.int32)].tolist()
    spans.by, spans.passages = by, dict(zip(passages, map(tuple, ranges), strict=True))
    return spans


def _detours(folded: Folded) -> _Detours:
    known = {site: other_spellings(site) for site in set(folded.sites)}
    spellings = list(map(known.__getitem__, folded.sites))
    counts = np.fromiter(map(len, spellings), np.int32, len(spellings))
    texts = list(chain.from_iterable(spellings))
    return _Detours(texts, folded.site_starts.repeat(counts), folded.site_ends.repeat(counts))


class _Layout:
    """Texts and then detours, each with a separator. All but `offsets` counts characters."""

    def __init__(self, texts: list[str], detours: _Detours) -> None:
        self._count, self._detours, texts = len(texts), detours, texts + detours.texts
        lengths = np.fromiter(map(len, texts), np.int32, len(texts))
        self.separators = np.cumsum(lengths + 1) - 1
        self.firsts = self.separators - lengths
        self._text = " ".join([*texts, ""])
        self.codes = codes = code_points(self._text)
        self._sizes = _ASCII_SIZES.take(codes, mode="clip")
        for last in (0x7F, 0x7FF, 0xFFFF):
            self._sizes += codes > last
        self.offsets = np.zeros(len(codes) + 1, np.int32)
        np.cumsum(self._sizes, dtype=np.int32, out=self.offsets[1:])

    def spans(self, starts: Ints, ends: Ints, quote: bool) -> Spans:
        encoded = json.dumps(self._text, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")
        data = np.frombuffer(encoded, np.uint8).copy()
        data[self.offsets[self.separators]] = SEPARATOR
        # What follows a text's last end is white space, which a string could enter but not leave.
        last = np.searchsorted(ends, self.separators[: self._count], "right") - 1
        finals = ends[last[last >= 0]]
        data[self.offsets[finals]] = SEPARATOR
        leave = np.concatenate([self._detours.forks, self.separators[self._count :]])
        reach = np.concatenate([self.firsts[self._count :], self._detours.joins])
        links = np.stack([leave, reach])[:, ~np.isin(leave, finals)]
        return Spans(
            data.tobytes(),
            self.offsets[starts].tobytes(),
            self.offsets[ends].tobytes(),
            self._left(ends).tobytes(),
            self.offsets[links].tobytes(),
            quote,
        )

    def _left(self, ends: Ints) -> Ints:
        size = len(self.codes)
        here, goals = np.arange(size + 1, dtype=np.int32), np.full(size + 1, size + FAR, np.int32)
        goals[ends] = ends
        left = np.minimum.accumulate(goals[::-1])[::-1] - here
        if self._detours.texts:
            firsts, returns = self.firsts[self._count :], self.separators[self._count :]
            beyond = (returns + left[self._detours.joins]).repeat(returns - firsts + 1)
            left[firsts[0] : size] = beyond - here[firsts[0] : size]
        by_character = np.minimum(left, FAR).astype(np.uint8)
        by_byte: Ints = by_character[1:].repeat(self._sizes)
        by_byte[self.offsets[:-1]] = by_character[:-1]
        return by_byte
