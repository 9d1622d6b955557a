"""Follow a string that is being written through the spans that are allowed."""

import numpy as np

from gadserve.constraint.spans import SEPARATOR, Spans
from gadserve.constraint.vocabulary import Ints, Vocabulary

_MOST_REMEMBERED = 4096


class SpanIndex:
    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self.data = np.frombuffer(spans.data, np.uint8)
        self.left = np.frombuffer(spans.left, np.uint8)
        self._starts = np.frombuffer(spans.starts, np.int32)
        self._ends = np.zeros(len(self.data), np.bool_)
        self._ends[np.frombuffer(spans.ends, np.int32)] = True
        self._leave, self._reach = np.frombuffer(spans.links, np.int32).reshape(2, -1)
        self._linked = np.zeros(len(self.data), np.bool_)
        self._linked[self._leave] = True
        self._found: dict[tuple[str | None, bytes], Ints] = {}

    def find(self, content: bytes, passage: str | None) -> Ints:
        """Return each offset from which `content` may go on."""
        known = len(content)
        while known and (passage, content[:known]) not in self._found:
            known -= 1
        if (offsets := self._found.get((passage, content[:known]))) is None:
            begin, end = self.spans.passages.get(passage or "", (0, len(self.data)))
            bounds = self._starts.searchsorted(np.array([begin, end], np.int32))
            offsets, _ = self._spread(self._starts[slice(*bounds)].astype(np.intp))
        for byte in content[known:]:
            offsets, _ = self._spread(offsets[self.data[offsets] == byte] + 1)
        if len(self._found) > _MOST_REMEMBERED:
            self._found.clear()
        self._found[passage, content] = offsets
        return offsets

    def allows(self, content: bytes, passage: str | None, closed: bool, room: int | None) -> bool:
        """Whether the string ends here if it is `closed`, or else can within `room` characters."""
        offsets = self.find(content, passage)
        if self.spans.quote and not content and closed:
            return False
        if closed:
            return bool(self._ends[offsets].any())
        return bool(len(offsets) if room is None else (self.left[offsets] <= room).any())

    def following(
        self, content: bytes, passage: str | None, vocabulary: Vocabulary
    ) -> tuple[Ints, Ints]:
        """Return the tokens that may follow `content`, each with an offset that it leads to."""
        edges, children, token_at = vocabulary.trie
        offsets = self.find(content, passage)
        nodes = np.zeros(len(offsets), np.int64)
        visited, reached = [nodes[:0]], [offsets[:0]]
        while len(offsets):
            keys = nodes * 256 + self.data[offsets]
            where = edges.searchsorted(keys)
            goes_on = edges.take(where, mode="clip") == keys
            nodes = children[where[goes_on]].astype(np.int64)
            offsets, origins = self._spread(offsets[goes_on] + 1)
            nodes = nodes if origins is None else nodes[origins]
            visited.append(nodes)
            reached.append(offsets)
        tokens = token_at[np.concatenate(visited)]
        return tokens[tokens >= 0], np.concatenate(reached)[tokens >= 0]

    def _spread(self, offsets: Ints) -> tuple[Ints, Ints | None]:
        """Follow the links. Return the offsets, and which one each came from if any was linked."""
        if not len(self._leave) or not np.count_nonzero(linked := self._linked[offsets]):
            return offsets, None
        leaving = offsets[linked].astype(np.int32)
        first, past = self._leave.searchsorted(leaving), self._leave.searchsorted(leaving, "right")
        counts = past - first
        links = np.arange(counts.sum()) + (past - counts.cumsum()).repeat(counts)
        origins = np.flatnonzero(linked).repeat(counts)
        further, among = self._spread(self._reach[links])
        origins = origins if among is None else origins[among]
        spent = linked & (self.data[offsets] == SEPARATOR)  # At the end of a detour.
        kept = np.flatnonzero(~spent)
        return np.concatenate([offsets[kept], further]), np.concatenate([kept, origins])
