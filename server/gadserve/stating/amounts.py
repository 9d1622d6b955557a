"""Find the numbers in a text, each with every way to read it."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import regex

from gadserve.meaning.numbers import by_decimal_mark
from gadserve.stating.customs import Currency, currencies

_BLANK = r"[\x20\xa0\u202f]"
_MINUS = r"(?P<minus> (?<![\w)%-]) [-−–] )"
# A code is in capitals, since "try" and "rub" are words too.
_SIGN = r"(?P<sign> [A-Z]{0,2}\p{Sc} | (?<!\p{L}) (?: \L<codes> | (?i:\L<signs>) ) (?!\p{L}) )"
_NUMBER = rf"""
    (?P<open>\()? {_MINUS}?
    (?: {_SIGN} \.? {_BLANK}? (?P<minus>[-−–])? )?
    (?P<digits>
        \d{{1,3}} (?: \ \d{{3}} )+ (?: ,\d\d?(?![.,]?\d) | (?=\ ?[€₽]) )
      | \d+ (?: [.,'’\xa0\u2009\u202f] \d{{3}}(?!\d) | [.,]\d+ )*
      | (?<![\w.)]) \.\d+ )
    (?: {_BLANK}? {_SIGN} (?!\.?{_BLANK}?\d) )?
    (?(open) (?P<close>\))? )
    (?P<late_minus> (?<=[.,]\d\d) -(?!\S) )?
"""
_CLOCK = regex.compile(r"(?<![\d.,])[0-2]?\d:[0-5]\d(?::[0-5]\d)?(?![.,]?\d)")
_CODE = regex.compile(r"(?<=[A-Za-z]{2}|[A-WYZa-wyz])\d+(?![.,]?\d)")  # MO26588, but not x2.
_LIST, _ITEM = regex.compile(r"[\d.]+(?:,[\d.]+)+"), regex.compile(r"\d+(?:\.\d+)?")  # As in CSV.
_CELL_END = regex.compile(r" *(?:$|[\r\n\t|])|  ")
_GROUPING = str.maketrans("’\xa0\u2009\u202f", "'   ")
_LONGEST = 40  # Characters.


class PrintedNumber(NamedTuple):
    start: int
    end: int
    digits: str
    readings: dict[str, Decimal]  # By decimal mark, without the sign.
    signs: tuple[int, ...]
    currency: Currency | None


def printed_numbers(text: str) -> Iterator[PrintedNumber]:
    text = _CLOCK.sub(lambda clock: "\0" * len(clock[0]), text)
    for found in _number().finditer(text):
        digits, (start, end) = found["digits"].translate(_GROUPING), found.span("digits")
        if len(digits) > _LONGEST or (not found["sign"] and _CODE.match(text, start)):
            continue
        if readings := by_decimal_mark(digits):
            currency = currencies().get((found["sign"] or "").upper())
            yield PrintedNumber(*_extent(found), digits, readings, _signs(found), currency)
        elif _LIST.fullmatch(digits):
            for item in _ITEM.finditer(text, start, end):
                yield PrintedNumber(*item.span(), item[0], {".": Decimal(item[0])}, (1,), None)


@cache
def _number() -> regex.Pattern[str]:
    codes = {name for name in currencies() if len(name) == 3 and name.isascii()}
    return regex.compile(_NUMBER, regex.VERBOSE, codes=codes, signs=currencies().keys() - codes)


def _signs(found: regex.Match[str]) -> tuple[int, ...]:
    if found["minus"] or found["late_minus"]:
        return (-1,)
    if not found["close"]:
        return (1,)
    # An accountant's brackets hold an amount and end a cell. Others may be an aside.
    is_amount = found["sign"] or not found["digits"].isdigit()
    return (-1,) if is_amount and _CELL_END.match(found.string, found.end()) else (1, -1)


def _extent(found: regex.Match[str]) -> tuple[int, int]:
    """The digits, and whatever may make them negative."""
    start, end = found.span("digits")
    if found["close"]:
        return found.span()
    return min([start, *found.starts("minus")]), found.end() if found["late_minus"] else end
