"""The characters that one item of a parsed regular expression matches."""

import re._constants as op
from collections import defaultdict
from functools import cache
from typing import Any

from gadserve.constraint import expr as ex

_DIGIT = ((48, 57),)
_WORD = ((48, 57), (65, 90), (95, 95), (97, 122))
_SPACE = (
    *((9, 13), (32, 32), (0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A), (0x2028, 0x2029)),
    *((0x202F, 0x202F), (0x205F, 0x205F), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
)
_CATEGORIES = {op.CATEGORY_DIGIT: _DIGIT, op.CATEGORY_WORD: _WORD, op.CATEGORY_SPACE: _SPACE}
_OPPOSITES = {
    op.CATEGORY_NOT_DIGIT: op.CATEGORY_DIGIT,
    op.CATEGORY_NOT_WORD: op.CATEGORY_WORD,
    op.CATEGORY_NOT_SPACE: op.CATEGORY_SPACE,
}
_LAST_CASED = 0x1E943


def ranges_of(kind: Any, argument: Any, any_case: bool) -> ex.Ranges:
    """Cases are joined before a class is negated, so that `(?i)[^a]` refuses `A`."""
    if kind is op.NOT_LITERAL:
        return ex.complement(ranges_of(op.LITERAL, argument, any_case))
    if kind is op.CATEGORY and argument in _OPPOSITES:
        return ex.complement(ranges_of(kind, _OPPOSITES[argument], any_case))
    if kind is op.IN:
        negated = argument[0][0] is op.NEGATE
        items = (ranges_of(inner, value, any_case) for inner, value in argument[negated:])
        others = ex.complement(span for ranges in items for span in ranges)
        return others if negated else ex.complement(others)
    ranges = _listed(kind, argument)
    return _in_any_case(ranges) if any_case else ranges


def _listed(kind: Any, argument: Any) -> ex.Ranges:
    if kind is op.LITERAL:
        return ((argument, argument),)
    if kind is op.RANGE:
        return (argument,)
    if kind is op.CATEGORY:
        return _CATEGORIES[argument]
    raise NotImplementedError


def _in_any_case(ranges: ex.Ranges) -> ex.Ranges:
    cases = _cases()
    spans = (range(low, min(high, _LAST_CASED) + 1) for low, high in ranges)
    others = [(other, other) for span in spans for code in span for other in cases.get(code, ())]
    return ex.complement(ex.complement([*ranges, *others]))


@cache
def _cases() -> dict[int, set[int]]:
    """Return each letter's cases by Unicode's simple folding, in which one letter stays one."""
    alike: dict[str, set[int]] = defaultdict(set)
    for letter in map(chr, range(_LAST_CASED + 1)):
        if (folded := letter.casefold()) != letter:
            alike[folded].update(map(ord, letter + folded if len(folded) == 1 else letter))
    return {code: codes for codes in alike.values() for code in codes}
