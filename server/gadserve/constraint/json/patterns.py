"""`pattern` and `format` as the body of a JSON string.

The result may admit more than the pattern, never less: the checker has the last word.
"""

import json
import re
import re._constants as op
import re._parser as parser
import warnings
from typing import Any

from gadserve.constraint import expr as ex

_DAY = (
    r"(0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])"
)
_LEAP = r"\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_DATE = rf"(\d\d\d\d-({_DAY})|({_LEAP})-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d{1,12})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_URI = r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-fA-F]{2})*"
_HOST = r"[a-zA-Z\d]([a-zA-Z\d-]*[a-zA-Z\d])?(\.[a-zA-Z\d]([a-zA-Z\d-]*[a-zA-Z\d])?)*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": r"P(\d+[YMWD])*(\d+[YMWD]|T(\d+[HMS])+)",
    "uuid": r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": r"[\da-fA-F]{0,4}(:[\da-fA-F]{0,4}){2,8}(\.\d{1,3}){0,3}",
    "hostname": _HOST,
    "email": rf'({_ATOM}(\.{_ATOM})*|"[ -~]*")@({_HOST}|\[[ -~]{{4,}}\])',
    "uri": rf"[a-zA-Z][a-zA-Z\d+.-]*:{_URI}",
    "uri-reference": _URI,
}
EXACT_FORMATS = ("date", "uuid", "ipv4")

_ALL: ex.Ranges = ((0, ex.LAST_CODE_POINT),)
_WORD = ((48, 57), (65, 90), (95, 95), (97, 122))
_SPACE = (
    *((9, 13), (32, 32), (0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A), (0x2028, 0x2029)),
    *((0x202F, 0x202F), (0x205F, 0x205F), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
)
_CATEGORIES = {
    op.CATEGORY_DIGIT: ((48, 57),),
    op.CATEGORY_NOT_DIGIT: ex.complement([(48, 57)]),
    op.CATEGORY_WORD: _WORD,
    op.CATEGORY_NOT_WORD: ex.complement(_WORD),
    op.CATEGORY_SPACE: _SPACE,
    op.CATEGORY_NOT_SPACE: ex.complement(_SPACE),
}
_ANYTHING = ex.Repeat(ex.seq(ex.OPEN, ex.CHARACTER))
_LONGEST_WIDE_REPEAT = 16  # Each count is a position with a mask over most of the vocabulary.
_WIDE = 50
_READ_OTHERWISE = re.compile(r"\\[<>]|\[[^\[\]]*\[")
_ESCAPED_BRACKET = re.compile(r"\\[\\\[\]]")


class Pattern:
    """`body` is None where nothing of the pattern could go in the mask."""

    def __init__(self, source: str) -> None:
        self.exact = False
        self.body: ex.Expr | None = None
        source = re.sub(r"\(\?<(?=[A-Za-z_])", "(?P<", source)
        try:
            with warnings.catch_warnings(action="error"):  # Such as POSIX classes.
                tree = parser.parse(source)
            if not tree.state.flags & (re.IGNORECASE | re.MULTILINE):
                self._dot = _ALL if tree.state.flags & re.DOTALL else ex.complement([(10, 10)])
                self.exact = not (tree.state.flags & re.VERBOSE or _is_read_otherwise(source))
                self.body = self._sequence(tree, True, True)
        except (re.error, Warning, NotImplementedError, OverflowError):
            pass
        self.exact &= self.body is not None

    def _sequence(self, tree: Any, first: bool, last: bool) -> ex.Expr:
        """`first` and `last` say that the sequence stands at an end that is not yet anchored."""
        items = list(tree)
        # An anchor within the pattern is passed over.
        while items and items[0] == (op.AT, op.AT_BEGINNING):
            self.exact &= first
            items, first = items[1:], False
        while items and items[-1] == (op.AT, op.AT_END):
            self.exact &= last
            items, last = items[:-1], False
        if not items:
            return _ANYTHING if first or last else ex.EMPTY
        return ex.seq(
            *(
                self._item(kind, argument, first and i == 0, last and i == len(items) - 1)
                for i, (kind, argument) in enumerate(items)
            )
        )

    def _item(self, kind: Any, argument: Any, first: bool, last: bool) -> ex.Expr:
        if kind is op.BRANCH:
            return ex.alt(*(self._sequence(branch, first, last) for branch in argument[1]))
        if kind is op.SUBPATTERN and not (argument[1] or argument[2]):
            return self._sequence(argument[3], first, last)
        return ex.seq(*[_ANYTHING] * first, self._atom(kind, argument), *[_ANYTHING] * last)

    def _atom(self, kind: Any, argument: Any) -> ex.Expr:
        if kind in (op.MAX_REPEAT, op.MIN_REPEAT):
            low, high, tree = argument
            item = self._sequence(tree, False, False)
            if high != op.MAXREPEAT and (high <= _LONGEST_WIDE_REPEAT or not _is_wide(item)):
                return ex.Repeat(item, low, high)
            self.exact &= high == op.MAXREPEAT
            return ex.seq(ex.Repeat(item, low, low), ex.Repeat(ex.seq(ex.OPEN, item)))
        if kind in (op.ASSERT, op.ASSERT_NOT, op.AT):
            self.exact = False
            return ex.EMPTY
        return _encoded(self._dot if kind is op.ANY else _ranges(kind, argument))


def _is_read_otherwise(source: str) -> bool:
    """Python takes word edges and a class within a class for plain characters. Rust does not."""
    return bool(_READ_OTHERWISE.search(_ESCAPED_BRACKET.sub("x", source)))


def _is_wide(item: ex.Expr) -> bool:
    first = item.items[0] if isinstance(item, ex.Alt) and item.items else item
    return isinstance(first, ex.Chars) and sum(b - a + 1 for a, b in first.ranges) > _WIDE


def _ranges(kind: Any, argument: Any) -> ex.Ranges:
    if kind is op.LITERAL:
        return ((argument, argument),)
    if kind is op.NOT_LITERAL:
        return ex.complement([(argument, argument)])
    if kind is op.RANGE:
        return (argument,)
    if kind is op.CATEGORY:
        return _CATEGORIES[argument]
    if kind is op.IN:
        negated = argument[0][0] is op.NEGATE
        others = ex.complement(span for item in argument[negated:] for span in _ranges(*item))
        return others if negated else ex.complement(others)
    raise NotImplementedError


def _encoded(ranges: ex.Ranges) -> ex.Expr:
    """Match one of the characters as JSON writes it."""
    plain = ex.subtract(ranges, [*ex.UNPRINTABLE, (0xD800, 0xDFFF)])
    escaped = ex.subtract(ranges, ex.PLAIN.ranges)
    spellings = [json.dumps(chr(c))[1:-1] for low, high in escaped for c in range(low, high + 1)]
    if ranges == _ALL:
        return ex.CHARACTER
    return ex.alt(ex.Chars(plain) if plain else ex.NOTHING, ex.literals(spellings))
