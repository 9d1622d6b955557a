"""What each kind of expression stands for, one step at a time, and its shortest match."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from threading import Lock

from cachetools import LRUCache, cached

from gadserve.constraint import expr as ex

Options = Iterator[tuple["Part", ...]]
_QUOTE = ord('"')
_MOST_ENCODINGS = 20_000  # Byte sequences, over all the character classes remembered.


class Byte(ex.Node, frozen=True):
    low: int
    high: int
    slot: int | None = None  # On a string's quotation marks: its slot to close, -1 to open.


class Progress(ex.Node, frozen=True):
    """How far the entries of an object or a set have come."""

    members: ex.Members
    done: int = 0
    seen: frozenset[int] = frozenset()
    count: int = 0
    due: bool = False  # An entry must come next.


Part = ex.Expr | Byte | Progress
_WRAPPERS, _CHOICES = (ex.Lit, ex.Seq, ex.Loosely, ex.Text), (ex.Alt, ex.Chars)
_BYTES = [Byte(byte, byte) for byte in range(256)]


def options(part: Part) -> Options:
    """Yield the sequences that may stand in for a part."""
    match part:
        case ex.Lit(data):
            yield tuple(_BYTES[byte] for byte in data)
        case ex.Chars(ranges):
            yield from _encodings(ranges)
        case ex.Seq(items):
            yield items
        case ex.Alt(items):
            yield from ((item,) for item in items)
        case ex.Repeat(item, low, high):
            if low == 0:
                yield ()
            if high != 0:
                yield item, ex.Repeat(item, max(low - 1, 0), high and high - 1)
        case ex.Indent(most):
            yield ()
            yield from ((_BYTES[blank], ex.Indent(most - 1)) for blank in ex.BLANKS if most)
        case ex.Loosely(exact):
            yield (exact,)
        case ex.Text(body, slot):
            yield Byte(_QUOTE, _QUOTE, -1), body, Byte(_QUOTE, _QUOTE, slot)
        case ex.Other(names):
            yield from _other(names)
        case ex.Members():
            yield (Progress(part),)
        case Progress():
            yield from _entry(part) if part.due else _between_entries(part)
        case ex.Dispatch():
            yield from _dispatch(part)


def flat_options(part: Part) -> list[tuple[Part, ...]]:
    """As `options`, but past the steps that only wrap or choose, so that fewer are taken."""
    flat, todo = [], list(options(part))
    for option in todo:
        first = option[0] if option else None
        if type(first) in _WRAPPERS or (type(first) in _CHOICES and len(option) == 1):
            todo += [inner + option[1:] for inner in options(option[0])]
        else:
            flat.append(option)
    return flat


@cached(LRUCache(_MOST_ENCODINGS, lambda found: len(found) + 1), lock=Lock())
def _encodings(ranges: ex.Ranges) -> list[tuple[Part, ...]]:
    return [each for pair in ex.subtract(ranges, [(0xD800, 0xDFFF)]) for each in _utf8(*pair)]


def _utf8(low: int, high: int) -> Options:
    """Split code points until each byte of their encoding ranges on its own."""
    cuts = [edge for edge in (0x7F, 0x7FF, 0xFFFF) if low <= edge < high]
    for tail in (0x3F, 0xFFF, 0x3FFFF) if low > 0x7F else ():
        if low | tail < high and low & tail:
            cuts.append(low | tail)
        elif low | tail < high and high & tail != tail:
            cuts.append((high & ~tail) - 1)
    if cuts:
        yield from _utf8(low, cuts[0])
        yield from _utf8(cuts[0] + 1, high)
    else:
        yield tuple(map(Byte, chr(low).encode(), chr(high).encode()))


def _other(names: tuple[str, ...]) -> Options:
    """While it could still be one of the names, a string has only the escapes that JSON needs."""
    rest = ex.Repeat(ex.CHARACTER)
    firsts = []
    for first, group in groupby(sorted(names), key=lambda name: name[:1]):
        if first:
            firsts.append((ord(first), ord(first)))
            yield ex.lit(_spelt(first)), ex.Other(tuple(name[1:] for name in group))
    # Apart, since most of these are the same at every letter of a name, and so are expanded once.
    for half in (0, 0x7F), (0x80, ex.LAST_CODE_POINT):
        yield ex.Chars(ex.subtract(ex.PLAIN.ranges, [*firsts, half])), rest
    yield _escapes(ex.subtract(ex.UNPRINTABLE, firsts)) if firsts else ex.ESCAPE, rest
    if "" not in names:
        yield ()


def _spelt(character: str) -> str:
    return json.dumps(character, ensure_ascii=False)[1:-1]


@lru_cache(maxsize=64)
def _escapes(ranges: ex.Ranges) -> ex.Expr:
    return ex.literals(_spelt(chr(code)) for low, high in ranges for code in range(low, high + 1))


def _spare(at: Progress) -> bool:
    """Whether an entry that is not required may come now."""
    members, left = at.members, len(at.members.required) - at.done
    room = members.high is None or at.count + left < members.high
    return room and (len(at.seen) < len(members.optional) or (not left and bool(members.extra)))


def _between_entries(at: Progress) -> Options:
    members = at.members
    unfinished = at.done < len(members.required)
    if not unfinished and at.count >= members.low:
        yield (members.trailer,) if at.count else ()
    if unfinished or _spare(at):
        choice = (ex.OPEN,) if _spare(at) else ()
        lead = (*choice, members.separator) if at.count else ()
        yield *lead, *choice, Progress(members, at.done, at.seen, at.count, due=True)


def _entry(at: Progress) -> Options:
    members = at.members
    # Stop counting once the count decides nothing, so that positions repeat.
    count = min(at.count + 1, max(members.low, members.high or 1))
    if at.done < len(members.required):
        yield members.required[at.done], Progress(members, at.done + 1, at.seen, count)
    if _spare(at):
        for index, entry in enumerate(members.optional):
            if index not in at.seen:
                yield entry, Progress(members, at.done, at.seen | {index}, count)
        if members.extra and at.done == len(members.required):
            yield members.extra, Progress(members, at.done, at.seen, count)


def _dispatch(at: ex.Dispatch) -> Options:
    def having(seen: bytes) -> ex.Dispatch:
        return ex.Dispatch(at.triggers, at.excludes, at.loop, seen)

    words = [*(trigger for trigger, _ in at.triggers), *at.excludes]
    special = sorted({byte for word in words for byte in word})
    yield (ex.Mark(ex.Flag.OPEN | ex.Flag.PROSE),)
    for low, high in ex.complement(((byte, byte) for byte in special), 255):
        yield Byte(low, high), having(b"")
    for byte in special:
        seen = at.seen + bytes([byte])
        if rule := next((rule for word, rule in at.triggers if seen.endswith(word)), None):
            yield _BYTES[byte], ex.Ref(rule), having(b"") if at.loop else ex.EMPTY
        elif not seen.endswith(at.excludes):
            while seen and not any(word.startswith(seen) for word in words):
                seen = seen[1:]
            yield _BYTES[byte], having(seen)


class Lengths:
    """The fewest bytes that a part matches, given those of the rules."""

    def __init__(self, rules: dict[str, float]) -> None:
        self._rules = rules
        self._known: dict[object, float] = {}

    def __call__(self, part: Part) -> float:
        if (length := self._known.get(part)) is None:
            length = self._known[part] = self._measure(part)
        return length

    def _measure(self, part: Part) -> float:
        match part:
            case Byte():
                return 1
            case ex.Lit(data):
                return len(data)
            case ex.Mark() | ex.Indent() | ex.Dispatch():
                return 0
            case ex.Ref(name):
                return self._rules.get(name, math.inf)
            case ex.Repeat(item, low):
                return low * self(item) if low else 0
            case ex.Other(names):
                return "" in names
            case Progress():
                return self._entries(part)
        return min((sum(map(self, option)) for option in options(part)), default=math.inf)

    def _entries(self, at: Progress) -> float:
        members, left = at.members, len(at.members.required) - at.done
        if (members, at.done) not in self._known:
            self._known[members, at.done] = sum(map(self, members.required[at.done :]))
        total = self._known[members, at.done]
        count = max(left, members.low - at.count, at.due)
        if members.high is not None and at.count + count > members.high:
            return math.inf
        if short := count - left:
            spare = [self(entry) for i, entry in enumerate(members.optional) if i not in at.seen]
            spare += [self(members.extra) if members.extra else math.inf] * short
            total += sum(sorted(spare)[:short])
        separators = count - (at.due or not at.count) if count else 0
        return total + separators * self(members.separator)


def rule_lengths(rules: dict[str, ex.Expr]) -> dict[str, float]:
    """Return the fewest bytes of each rule: infinite for one that can match nothing."""
    lengths = dict.fromkeys(rules, math.inf)
    order = list(rules)
    changed = True
    while changed:
        changed = False
        order.reverse()  # Definitions may run top-down or bottom-up: sweep both ways.
        for name in order:
            if (length := Lengths(lengths)(rules[name])) < lengths[name]:
                lengths[name], changed = length, True
    return lengths
