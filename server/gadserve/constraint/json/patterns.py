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
from gadserve.constraint.json.classes import ranges_of

_ALL: ex.Ranges = ((0, ex.LAST_CODE_POINT),)
_ANYTHING = ex.Repeat(ex.seq(ex.OPEN, ex.CHARACTER))
_LONGEST_WIDE_REPEAT = 16  # Each count is a position with a mask over most of the vocabulary.
_WIDE = 50
_LINE = ex.complement([(10, 10)])
_SCOPED_FLAGS = re.IGNORECASE | re.DOTALL
_FLAGS_AFTER_ANCHOR = re.compile(r"^\^(\(\?[is]+\))")  # Python wants them first.
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|\\[uU]|\\x[89a-fA-F]")
_READ_OTHERWISE = re.compile(r"\\[<>]|\[[^\[\]]*\[")
_ESCAPED_BRACKET = re.compile(r"\\[\\\[\]]")


class Pattern:
    """`body` is None where nothing of the pattern could go in the mask."""

    def __init__(self, source: str) -> None:
        self.exact = False
        self.body: ex.Expr | None = None
        source = re.sub(r"\(\?<(?=[A-Za-z_])", "(?P<", source)
        source = _FLAGS_AFTER_ANCHOR.sub(r"\1^", source)
        # The validator's Unicode may know cases of a letter that Python's does not.
        self._cases_known = not _BEYOND_ASCII.search(source)
        try:
            with warnings.catch_warnings(action="error"):  # Such as POSIX classes.
                tree = parser.parse(source)
            self._flags: int = tree.state.flags
            if not self._flags & re.MULTILINE:
                self.exact = not (self._flags & re.VERBOSE or _is_read_otherwise(source))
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
        if kind is op.SUBPATTERN and not (argument[1] | argument[2]) & ~int(_SCOPED_FLAGS):
            return self._group(argument, first, last)
        return ex.seq(*[_ANYTHING] * first, self._atom(kind, argument), *[_ANYTHING] * last)

    def _group(self, argument: Any, first: bool, last: bool) -> ex.Expr:
        outer, (_, added, removed, tree) = self._flags, argument
        self._flags = (outer | added) & ~removed
        body = self._sequence(tree, first, last)
        self._flags = outer
        return body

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
        if kind is op.ANY:
            return encoded(_ALL if self._flags & re.DOTALL else _LINE)
        any_case = bool(self._flags & re.IGNORECASE)
        self.exact &= self._cases_known or not any_case
        return encoded(ranges_of(kind, argument, any_case))


def _is_read_otherwise(source: str) -> bool:
    """Python takes word edges and a class within a class for plain characters. Rust does not."""
    return bool(_READ_OTHERWISE.search(_ESCAPED_BRACKET.sub("x", source)))


def _is_wide(item: ex.Expr) -> bool:
    first = item.items[0] if isinstance(item, ex.Alt) and item.items else item
    return isinstance(first, ex.Chars) and sum(b - a + 1 for a, b in first.ranges) > _WIDE


def encoded(ranges: ex.Ranges) -> ex.Expr:
    """Match one of the characters as JSON writes it."""
    plain = ex.subtract(ranges, [*ex.UNPRINTABLE, (0xD800, 0xDFFF)])
    escaped = ex.subtract(ranges, ex.PLAIN.ranges)
    spellings = [json.dumps(chr(c))[1:-1] for low, high in escaped for c in range(low, high + 1)]
    if ranges == _ALL:
        return ex.CHARACTER
    return ex.alt(ex.Chars(plain) if plain else ex.NOTHING, ex.literals(spellings))
