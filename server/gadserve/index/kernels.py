"""Walk an index by binary search, so that a step costs the same however often a text occurs.

A *match* is a way to read a string in the index: `(first, past, depth)` for the suffixes of
`order[first:past]`, whose first `depth` bytes it has read. Three more numbers are such a range
among the spellings, while the string is within one. Otherwise they are 0.
"""

import numpy as np
from numpy.typing import NDArray

from gadserve.compiling import kernel
from gadserve.index.format import MARK, SEPARATOR

Array = NDArray[np.integer]
Match = tuple[int, int, int, int, int, int]
Range = tuple[int, int]

_MOST_MATCHES = 2048  # A source may hyphenate one text in more ways than this, but no real one.
_MOST_SUFFIXES_TRIED = 64
_QUOTE, _BACKSLASH, _SPACE = b'"\\ '


@kernel
def _first_from(data: Array, order: Array, first: int, past: int, depth: int, byte: int) -> int:
    """Return the first of the suffixes that goes on with this byte or a greater one."""
    while first < past:
        middle = (first + past) // 2
        if data[order[middle] + depth] < byte:
            first = middle + 1
        else:
            past = middle
    return first


@kernel
def _narrow(data: Array, order: Array, first: int, past: int, depth: int, byte: int) -> Range:
    first = _first_from(data, order, first, past, depth, byte)
    if first == past or data[order[first] + depth] != byte:
        return first, first
    return first, _first_from(data, order, first, past, depth, byte + 1)


@kernel
def _spread(data: Array, order: Array, spellings: Range, match: Match, found: list[Match]) -> None:
    """Add to `found` the match, and all that it leads to without reading a byte."""
    done = len(found)
    found.append(match)
    while done < len(found):
        first, past, depth, _, high, written = found[done]
        done += 1
        if written:
            if data[order[high - 1] + written] == SEPARATOR:
                found.append((first, past, depth, 0, 0, 0))
            continue
        marked, end = _narrow(data, order, first, past, depth, MARK)
        if marked < end:
            found.append((marked, end, depth + 1, 0, 0, 0))
        byte = int(data[order[first] + depth])
        if byte == data[order[past - 1] + depth]:  # Usually no spelling begins with it.
            low, high = _narrow(data, order, spellings[0], spellings[1], 0, byte)
        else:
            low, high = spellings
        if low < high:
            _begin_spellings(data, order, (first, past, depth, low, high, 0), found)


@kernel
def _begin_spellings(data: Array, order: Array, start: Match, found: list[Match]) -> None:
    """Pass over each plain text that comes next and has other spellings."""
    todo = [start]
    while todo:
        first, past, depth, low, high, size = todo.pop()
        while low < high:
            byte = int(data[order[low] + size])
            following = _first_from(data, order, low, high, size, byte + 1)
            if byte == SEPARATOR:
                found.append((first, past, depth, low, following, size + 1))
            else:
                begin, end = _narrow(data, order, first, past, depth, byte)
                if begin < end:
                    todo.append((begin, end, depth + 1, low, following, size + 1))
            low = following


@kernel
def _step(data: Array, order: Array, match: Match, byte: int) -> Match:
    """Return the match after the byte. Its range is empty if there is none."""
    first, past, depth, low, high, written = match
    if byte >= MARK:
        return 0, 0, 0, 0, 0, 0
    if written:
        low, high = _narrow(data, order, low, high, written, byte)
        return first, past if low < high else first, depth, low, high, written + 1
    if byte in (_QUOTE, _BACKSLASH) or byte < _SPACE:  # JSON escapes them.
        return 0, 0, 0, 0, 0, 0
    first, past = _narrow(data, order, first, past, depth, byte)
    return first, past, depth + 1, 0, 0, 0


@kernel
def _listed(matches: Array) -> list[Match]:
    return [(m[0], m[1], m[2], m[3], m[4], m[5]) for m in matches]


@kernel
def _packed(matches: list[Match]) -> Array:
    packed = np.empty((len(matches), 6), np.int64)
    for row, match in enumerate(matches):
        for column in range(6):
            packed[row, column] = match[column]
    return packed


@kernel
def begin(data: Array, order: Array, spellings: Range, section: Range) -> Array:
    """Return the matches of the empty string."""
    start = (section[0], section[1], 0, 0, 0, 0)
    found = [start][:0]
    if section[0] < section[1]:
        _spread(data, order, spellings, start, found)
    return _packed(found)


@kernel
def _has_ended(data: Array, order: Array, match: Match) -> bool:
    """Whether it has just passed a mark."""
    first, _, depth, _, _, written = match
    return depth > 0 and not written and data[order[first] + depth - 1] == MARK


@kernel
def read(
    data: Array, order: Array, spellings: Range, matches: Array, text: bytes
) -> tuple[Array, bool, int]:
    """Return the matches after the text, whether one has ended, and the sum of their suffixes."""
    found = _listed(matches)
    for byte in text:
        before, found = found, found[:0]
        for match in before:
            after = _step(data, order, match, int(byte))
            if after[0] < after[1] and len(found) < _MOST_MATCHES:
                _spread(data, order, spellings, after, found)
        if len(found) > len(before) + 4:  # Two spellings may lead to one match.
            found = sorted(set(found))
        if not found:
            break
    ends, count = False, 0
    for match in found:
        ends |= _has_ended(data, order, match)
        count += match[1] - match[0]
    return _packed(found), ends, count


@kernel
def _ends_within(data: Array, order: Array, match: Match, room: int) -> bool:
    """Whether a mark comes within so many characters. Among very many suffixes, one may."""
    first, past, depth = match[:3]
    if room < 0:
        return False
    for suffix in range(past - 1, max(first, past - _MOST_SUFFIXES_TRIED) - 1, -1):
        offset, count = order[suffix] + depth, 0
        if depth and data[offset - 1] == MARK:
            return True
        while data[offset] < MARK and count <= room:
            count += data[offset] & 0xC0 != 0x80
            offset += 1
        if count <= room:
            return True
    return past - first > _MOST_SUFFIXES_TRIED


@kernel
def can_end(data: Array, order: Array, matches: Array, room: int) -> bool:
    for match in _listed(matches):  # noqa: SIM110 (numba has no generators here)
        if _ends_within(data, order, match, room):
            return True
    return False


@kernel
def ended(data: Array, order: Array, matches: Array) -> Array:
    return _packed([match for match in _listed(matches) if _has_ended(data, order, match)])


@kernel
def following(
    data: Array,
    order: Array,
    spellings: Range,
    matches: Array,
    trie: tuple[Array, Array, Array, Array],
    characters: Array,
    room: int,
) -> tuple[Array, Array]:
    """Return the tokens that can be read next, and those of them after which the string may end.

    Some come twice. A negative `room` is no limit.

    The suffixes and the vocabulary's trie are both sorted, so each skips what the other lacks.
    """
    first_edges, edge_bytes, children, token_at = trie
    todo, tokens, lasts = _listed(matches), [np.int32(0)][:0], [np.int32(0)][:0]
    nodes = [np.int32(0)] * len(todo)
    while todo:
        match, node = todo.pop(), nodes.pop()
        first, past, depth = match[3:] if match[5] else match[:3]
        edge, last = np.int64(first_edges[node]), np.int64(first_edges[node + 1])
        while first < past:
            edge += np.searchsorted(edge_bytes[edge:last], data[order[first] + depth])
            if edge == last:
                break
            byte, child = int(edge_bytes[edge]), children[edge]
            first = _first_from(data, order, first, past, depth, byte + 1)
            after, token = _step(data, order, match, byte), token_at[child]
            if after[0] == after[1]:
                continue
            known = len(todo)
            _spread(data, order, spellings, after, todo)
            if token >= 0 and (
                room < 0 or _ends_within(data, order, after, room - characters[token])
            ):
                tokens.append(token)
                for index in range(known, len(todo)):
                    if _has_ended(data, order, todo[index]):
                        lasts.append(token)
            if first_edges[child] == first_edges[child + 1]:
                del todo[known:]
            while len(nodes) < len(todo):
                nodes.append(child)
    return np.array(tokens, np.int32), np.array(lasts, np.int32)
