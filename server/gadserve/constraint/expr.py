"""The grammar form that the tracker follows. `ebnf` prints it for XGrammar."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import IntFlag
from itertools import groupby

from msgspec import Struct

Ranges = tuple[tuple[int, int], ...]
LAST_CODE_POINT = 0x10FFFF
BLANKS = b" \t"


class Flag(IntFlag):
    OPEN = 1  # The model decides here how much to write: more text, an item, a key, or null.
    KEY = 2  # Keys and punctuation follow, which every answer has to write.
    VALUE = 4  # A value follows.
    PROSE = 8  # Free text around tags.
    BEGIN = 16  # A JSON document within a structural tag starts,
    END = 32  # and ends.


class Node(Struct, frozen=True, tag=True, array_like=True, cache_hash=True, gc=False):
    pass


class Lit(Node, frozen=True):
    data: bytes


class Chars(Node, frozen=True):
    ranges: Ranges  # Inclusive code points.


class Seq(Node, frozen=True):
    items: tuple[Expr, ...]


class Alt(Node, frozen=True):
    items: tuple[Expr, ...]


class Repeat(Node, frozen=True):
    item: Expr
    low: int = 0
    high: int | None = None


class Indent(Node, frozen=True):
    """Up to this many spaces and tabs. What follows must not begin with one."""

    most: int


class Ref(Node, frozen=True):
    name: str


class Mark(Node, frozen=True):
    """Matches nothing and flags the position."""

    flag: int
    document: int = -1


class Loosely(Node, frozen=True):
    """The tracker follows `exact`. XGrammar gets `shown`, which admits more and compiles faster."""

    exact: Expr
    shown: Expr


class Text(Node, frozen=True):
    """A JSON string with its quotation marks. `slot` indexes `Grammar.slots`."""

    body: Expr
    slot: int
    free: bool  # The body takes any characters, so only its end needs the tracker.


class Other(Node, frozen=True):
    """The body of any JSON string but these."""

    names: tuple[str, ...]


class Members(Node, frozen=True):
    """Required entries in order, optional ones once each and anywhere, then any extras."""

    required: tuple[Expr, ...]
    optional: tuple[Expr, ...]
    extra: Expr | None
    separator: Expr
    trailer: Expr
    low: int
    high: int | None


class Dispatch(Node, frozen=True):
    """Free text in which a trigger starts a rule. `seen` is a trigger's prefix just written."""

    triggers: tuple[tuple[bytes, str], ...]
    excludes: tuple[bytes, ...]
    loop: bool
    seen: bytes = b""


Expr = (
    Lit
    | Chars
    | Seq
    | Alt
    | Repeat
    | Indent
    | Ref
    | Mark
    | Loosely
    | Text
    | Other
    | Members
    | Dispatch
)


class Slot(Struct, frozen=True):
    """What is asked of a string beyond its grammar."""

    free: bool = True
    min_length: int = 0
    max_length: int | None = None
    sites: tuple[str, ...] = ()  # The schemas whose `quote` or `in` may steer it.
    key: bool = False  # An undeclared key, which must not repeat.

    @property
    def has_rules(self) -> bool:
        return bool(self.sites or self.min_length or self.max_length is not None or self.key)


class Grammar(Struct):
    rules: dict[str, Expr]
    root: str = "root"
    slots: list[Slot] = []
    costs: dict[str, float] = {}  # The fewest bytes that each rule matches.


EMPTY = Seq(())
NOTHING = Alt(())
OPEN, KEY, VALUE = Mark(Flag.OPEN.value), Mark(Flag.KEY.value), Mark(Flag.VALUE.value)


def lit(text: str) -> Lit:
    return Lit(text.encode())


def seq(*items: Expr) -> Expr:
    return items[0] if len(items) == 1 else Seq(items)


def alt(*items: Expr) -> Expr:
    kept = tuple(dict.fromkeys(item for item in items if item != NOTHING))
    return kept[0] if len(kept) == 1 else Alt(kept)


def chars(text: str) -> Chars:
    return Chars(tuple((ord(char), ord(char)) for char in sorted(text)))


def literals(texts: Iterable[str]) -> Expr:
    """Match any of the texts. Shared prefixes are factored out, so large sets stay quick."""
    branches: list[Expr] = []
    for first, group in groupby(sorted(set(texts)), key=lambda text: text[:1]):
        alike = list(group)
        shared = os.path.commonprefix(alike)  # noqa: RUF071
        if len(alike) == 1:
            branches.append(lit(shared) if first else EMPTY)
        else:
            branches.append(seq(lit(shared), literals(text[len(shared) :] for text in alike)))
    return alt(*branches)


def complement(ranges: Iterable[tuple[int, int]], last: int = LAST_CODE_POINT) -> Ranges:
    gaps, start = [], 0
    for low, high in sorted(ranges):
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return (*gaps, (start, last)) if start <= last else tuple(gaps)


def subtract(ranges: Ranges, removed: Iterable[tuple[int, int]]) -> Ranges:
    return complement([*complement(ranges), *removed])


_HEX = Chars(((48, 57), (65, 70), (97, 102)))
_D = chars("dD")
UNPRINTABLE: Ranges = ((0, 31), (34, 34), (92, 92))  # What JSON must escape.
PLAIN = Chars(complement(UNPRINTABLE))
# A surrogate comes only as half of a pair, so that every string encodes as UTF-8.
_UNIT = alt(
    seq(chars("0123456789abcefABCEF"), _HEX, _HEX, _HEX),
    seq(_D, chars("01234567"), _HEX, _HEX),
    seq(_D, chars("89abAB"), _HEX, _HEX, lit("\\u"), _D, chars("cdefCDEF"), _HEX, _HEX),
)
ESCAPE = seq(lit("\\"), alt(chars('"\\/bfnrt'), seq(lit("u"), _UNIT)))
CHARACTER = alt(PLAIN, ESCAPE)
ANY_TEXT = Text(Repeat(CHARACTER), -1, free=True)
