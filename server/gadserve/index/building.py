"""Index a source. The text is laid out a chunk at a time, which bounds the memory it takes."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray
from pydivsufsort import divsufsort
from pydivsufsort.dll import libdivsufsort

from gadserve.index.format import (
    BLOCK,
    MARK,
    SEPARATOR,
    Index,
    Origins,
    Source,
    as_json,
    count_plain,
    name_lines,
)
from gadserve.text.boundaries import within_words
from gadserve.text.characters import BLANK, HYPHENS, among, code_points, pattern
from gadserve.text.folding import HIDDEN, Folded, spellings_of

Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

_CHUNK = 1 << 16
# No word, number or site of typography reaches over one of these places.
_SEAM = pattern(rf"""
    (?<= [^{BLANK}{HYPHENS}] [\x20\t\r\n]{{1,80}} | \0 ) (?= [\p{{L}}\p{{Nd}}] )
  | (?<= \p{{Han}} ) (?= \p{{Han}} )
""")
_BLANKS = "".join(filter(pattern(f"[{BLANK}]").match, map(chr, [*range(0x3001), 0xFEFF])))
_ESCAPED = ['"', "\\", *map(chr, range(0x20))]


def build(source: Source) -> tuple[Index, Origins]:
    is_set = source.names is None
    # A string could enter the white space at a passage's end, but not leave it.
    texts = source.texts if is_set else [text.rstrip(_BLANKS) for text in source.texts]
    firsts = np.fromiter(accumulate((len(text) + 1 for text in texts), initial=0), np.int32)
    layout = _Layout(source.folds)
    text = "\0".join([*texts, ""])
    for start, end in pairwise(_seams(text)):
        separators = np.zeros(end - start, np.bool_)
        separators[firsts[slice(*firsts.searchsorted([start, end], "right"))] - 1 - start] = True
        add = layout.add_items if is_set else layout.add_passages
        add(text[start:end], separators)
    del text
    origins = layout.origins(firsts)
    sections = [layout.sorted_beginnings()]
    sizes = [len(sections[0])]
    if len(source.names or ()) > 1:
        by_passage, counts = layout.by_passage(sections[0])
        sections.append(by_passage)
        sizes += counts
    sections.append(layout.add_spellings())
    edges = np.cumsum([0, *sizes, len(sections[-1])], dtype=np.int32).tobytes()
    order = b"".join(section.data for section in sections)
    del sections
    names = b"" if source.names is None else name_lines(source.names)
    return Index(bytes(layout.data), order, edges, names), origins


def _seams(text: str) -> Iterator[int]:
    offset = 0
    while offset < len(text):
        yield offset
        seam = _SEAM.search(text, offset + _CHUNK)
        offset = seam.start() if seam else len(text)
    yield len(text)


class _Layout:
    def __init__(self, folds: bool) -> None:
        self.data, self._folds = bytearray(), folds
        self._begins = bytearray()  # For each byte, whether a string may begin there.
        self._sites: set[str] = set()
        self._shifted, self._shifts = bytearray(4), bytearray(4)
        self._plain_count = self._original_count = 0

    def add_items(self, text: str, separators: Bools) -> None:
        follows_item = not self.data or self.data[-1] == SEPARATOR
        begins = np.concatenate([[follows_item], separators[:-1]])
        self._write(text, separators, begins, np.append(separators, False))

    def add_passages(self, text: str, separators: Bools) -> None:
        visible, cuts = ~among(BLANK, code_points(text)) & ~separators, ~within_words(text)
        begins, ends = visible & cuts[:-1], np.concatenate([[False], visible & cuts[1:]])
        if self._folds and (folded := Folded(text, HIDDEN)).sites:
            self._sites.update(folded.sites)
            origins = np.append(folded.starts, len(text))
            is_first = np.diff(origins, prepend=-1) != 0  # Of what one site folded to.
            self._note_shifts(origins, np.flatnonzero(is_first))
            self._original_count += len(text) - len(folded.text)
            text, separators = folded.text, separators[folded.starts]
            begins, ends = is_first[:-1] & begins[folded.starts], is_first & ends[origins]
        self._write(text, separators, begins, ends)

    def _note_shifts(self, origins: Ints, places: Ints) -> None:
        shifts = origins[places] - places
        changes = np.diff(shifts, prepend=0) != 0
        so_far = self._original_count - self._plain_count
        self._shifted += (places[changes] + self._plain_count).astype(np.int32).tobytes()
        self._shifts += (shifts[changes] + so_far).astype(np.int32).tobytes()

    def _write(self, text: str, separators: Bools, begins: Bools, ends: Bools) -> None:
        """`ends` says of each character, and of the text's end, whether a mark comes before it."""
        data = np.frombuffer(bytearray(text, "utf-8", "surrogatepass"), np.uint8)
        offsets = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        data[offsets[:-1][separators]] = SEPARATOR
        marked = np.insert(data, offsets[ends], MARK)
        moved = (offsets + ends.cumsum())[:-1]
        flags = np.zeros(len(marked), np.bool_)
        flags[(moved - separators)[begins]] = True  # An empty item begins at its mark.
        self.data += marked.data
        self._begins += flags.data
        self._plain_count += len(text)
        self._original_count += len(text)

    def origins(self, firsts: Ints) -> Origins:
        blocks = (self.data[at : at + BLOCK] for at in range(0, len(self.data), BLOCK))
        counts = np.fromiter(accumulate(map(count_plain, map(bytes, blocks)), initial=0), np.int32)
        return Origins(
            counts.tobytes(), bytes(self._shifted), bytes(self._shifts), firsts.tobytes()
        )

    def sorted_beginnings(self) -> Ints:
        if not self.data:
            return np.zeros(0, np.int32)
        libdivsufsort.omp_set_num_threads(1)  # The other cores are the model's.
        order: Ints = divsufsort(np.frombuffer(self.data, np.uint8).copy())
        begins, kept = np.frombuffer(self._begins, np.bool_), 0
        for start in range(0, len(order), _CHUNK):  # In place, since it is the largest array.
            part = order[start : start + _CHUNK]
            part = part[begins[part]]
            order[kept : kept + len(part)] = part
            kept += len(part)
        self._begins = bytearray()
        return order[:kept]

    def by_passage(self, order: Ints) -> tuple[Ints, list[int]]:
        """Return the beginnings grouped by passage, and how many each has."""
        separators = np.flatnonzero(np.frombuffer(self.data, np.uint8) == SEPARATOR)
        owners = separators.searchsorted(order).astype(np.min_scalar_type(len(separators)))
        counts = np.bincount(owners, minlength=len(separators))
        return order[owners.argsort(kind="stable")], counts.tolist()

    def add_spellings(self) -> Ints:
        """JSON's escapes are spellings too. Return where each one stands, in order."""
        pairs = {pair for site in self._sites for pair in spellings_of(site)}
        pairs.update((each, each) for each in _ESCAPED if each.encode() in self.data)
        end = bytes([SEPARATOR])
        entries = sorted(
            plain.encode(errors="surrogatepass") + end + as_json(way) + end for plain, way in pairs
        )
        offsets = np.fromiter(accumulate(map(len, entries), initial=len(self.data)), np.int32)
        self.data += b"".join(entries)
        return offsets[:-1]
