"""The strings that a request's `context` allows: spans of passages, or items of a set.

They are kept out of the grammar, so a new context costs no compile and evicts nothing.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

import numpy as np
import regex
from msgspec import Struct

from gadserve.constraint.vocabulary import Ints

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A number with its separators, a word of a script that has spaces, or else one grapheme.
_WORD = regex.compile(rf"(?V1)\d+(?:[.,]\d+)+|[\w--[{_UNSPACED}]]+|(?=\S)\X")
_ENCODED_SIZE = np.array(
    [len(json.dumps(chr(code), ensure_ascii=False)) - 2 for code in range(128)]
)
_SEPARATOR = b"\xff"  # Never part of UTF-8.


class Spans(Struct):
    """A string is allowed if it runs from one of `starts` to one of `ends` in `data`."""

    data: bytes  # The texts as JSON writes them, each followed by a separator.
    starts: bytes  # int32 offsets.
    ends: bytes  # int32 offsets.
    quote: bool
    by: str | None = None  # The sibling property that names the passage.
    passages: dict[str, tuple[int, int]] = {}  # Where each passage lies in `data`.


def _encoded(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")


def of_items(items: Iterable[str]) -> Spans:
    encoded = [_encoded(item) + _SEPARATOR for item in items]
    edges = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return Spans(b"".join(encoded), edges[:-1].tobytes(), (edges[1:] - 1).tobytes(), quote=False)


def of_passages(passages: Mapping[str, str], by: str | None, exact: bool) -> Spans:
    data, bounds, where = bytearray(), [np.zeros((0, 2), np.int32)], {}
    for name, passage in passages.items():
        begin = len(data)
        for text in dict.fromkeys([passage] if exact else [passage, " ".join(passage.split())]):
            codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
            wide = 2 + (codes > 0x7FF) + (codes > 0xFFFF)
            sizes = np.where(codes < 128, _ENCODED_SIZE[codes & 127], wide)
            offsets = len(data) + np.concatenate([[0], np.cumsum(sizes)])
            words = np.array([edge for word in _WORD.finditer(text) for edge in word.span()], int)
            bounds.append(offsets[words].reshape(-1, 2).astype(np.int32))
            data += _encoded(text) + _SEPARATOR
        where[name] = (begin, len(data))
    starts, ends = np.concatenate(bounds).T
    return Spans(bytes(data), starts.tobytes(), ends.tobytes(), True, by, where)


class SpanIndex:
    """Finds where a string that is being written stands in the spans."""

    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self.data = np.frombuffer(spans.data, np.uint8)
        self._starts = np.frombuffer(spans.starts, np.int32)
        self._ends = np.zeros(len(self.data), np.bool_)
        self._ends[np.frombuffer(spans.ends, np.int32)] = True
        self._found: dict[tuple[str | None, bytes], Ints] = {}

    def find(self, content: bytes, passage: str | None) -> Ints:
        """Return the offset just past each place where `content` stands."""
        known = len(content)
        while known and (passage, content[:known]) not in self._found:
            known -= 1
        if known:
            offsets = self._found[passage, content[:known]]
        else:
            begin, end = self.spans.passages.get(passage or "", (0, len(self.data)))
            offsets = self._starts[slice(*np.searchsorted(self._starts, [begin, end]))]
        for byte in content[known:]:
            offsets = offsets[self.data[offsets] == byte] + 1
        if len(self._found) > 4096:
            self._found.clear()
        self._found[passage, content] = offsets
        return offsets

    def allows(self, content: bytes, passage: str | None, closed: bool) -> bool:
        offsets = self.find(content, passage)
        if closed:
            return bool(self._ends[offsets].any()) and bool(content or not self.spans.quote)
        return bool(len(offsets))
