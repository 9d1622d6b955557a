"""Find the numbers in a text, each with every way to read it."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

from gadserve.meaning.numbers import by_decimal_mark
from gadserve.stating.customs import Currency, currencies

_BLANK = r"[\x20\xa0\u202f]"
_SIGN = r"\p{Sc}|\p{L}{1,3}\.?"
_NUMBER = regex.compile(
    rf"""(?P<open>\()? (?P<minus> (?<![\w)%-])[-−–] )?
      (?: (?<!\p{{L}}) (?P<before>{_SIGN}) {_BLANK}? | (?P<before>\p{{Sc}}) {_BLANK}? )?
      (?P<minus> (?<![\w)%-])[-−–] | (?(before)-|(?!)) )?
      (?P<digits>
          \d{{1,3}} (?: \ \d{{3}} )+ (?: ,\d\d?(?![.,]?\d) | (?=\ ?[€₽]) )
        | \d+ (?: [.,'’\xa0\u2009\u202f] \d{{3}}(?!\d) | [.,]\d+ )*
        | (?<![\w.)])\.\d+ )
      (?(open) (?: {_BLANK}?(?:{_SIGN}) )? (?P<close>\))? )
      (?P<late_minus> -(?!\S) )?
    """,
    regex.VERBOSE,
)
_AFTER = regex.compile(_BLANK + r"?(\p{Sc}|\p{L}{2,3}\b)")
_CLOCK = regex.compile(r"(?<![\d.,])[0-2]?\d:[0-5]\d(?::[0-5]\d)?(?![.,]?\d)")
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
    for found in _NUMBER.finditer(text):
        if len(found["digits"]) > _LONGEST:
            continue
        if number := _read(found):
            yield number
        elif _LIST.fullmatch(found["digits"]):
            for item in _ITEM.finditer(text, *found.span("digits")):
                yield PrintedNumber(*item.span(), item[0], {".": Decimal(item[0])}, (1,), None)


def _read(found: regex.Match[str]) -> PrintedNumber | None:
    text, (start, end) = found.string, found.span("digits")
    digits = found["digits"].translate(_GROUPING)
    before, after = (found["before"] or "").upper().rstrip("."), _AFTER.match(text, end)
    currency = currencies().get(before) or currencies().get(after[1].upper() if after else "")
    follows_a_letter = text[start - 1 : start].isascii() and text[start - 1 : start].isalpha()
    is_code = follows_a_letter and digits.isdigit() and before not in (*currencies(), "X")
    if is_code or not (readings := by_decimal_mark(digits)):
        return None
    if found["minus"] or (found["late_minus"] and not digits.isdigit() and digits[-4:-3].isalnum()):
        start = min([start, *found.starts("minus")])
        return PrintedNumber(
            start, found.end() if found["late_minus"] else end, digits, readings, (-1,), currency
        )
    if found["close"] and (currency or not digits.isdigit()):
        # An accountant's brackets end a cell, and in running text they may be an aside.
        signs = (-1,) if _CELL_END.match(text, found.end()) else (-1, 1)
        return PrintedNumber(*found.span(), digits, readings, signs, currency)
    return PrintedNumber(
        start, end, digits, readings, (1, -1) if found["close"] else (1,), currency
    )
