"""Read a number however it is written: 1,000, 1.488,10, $5, five, 5 km."""

import re
from decimal import Decimal
from typing import NamedTuple

import regex
from text_to_num import alpha2digit

_QUANTITY = regex.compile(
    r"(?P<sign>[-+]?)(?P<before>[A-Z]{0,2}\p{Sc} ?)?(?P<late_sign>-?)"
    r"(?P<digits>\.?[0-9](?:[0-9.,' ]*[0-9])?)(?P<exponent>[eE][-+]?[0-9]{1,9})?"
    r"(?: ?(?P<after>[\p{L}\p{Sc}%°][\p{L}\p{Sc}°/ ]*))?"
)
# Each notation with its decimal mark. The first that fits is the usual reading.
_NOTATIONS = [
    (re.compile(r"\d*\.?\d+"), "."),
    (re.compile(r"[1-9]\d{0,2}([,' ])(?:\d{3}\1)*\d{3}(?:\.\d+)?"), "."),
    (re.compile(r"[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?"), "."),  # 1,00,000
    (re.compile(r"\d+,\d+"), ","),
    (re.compile(r"[1-9]\d{0,2}([. ])(?:\d{3}\1)*\d{3}(?:,\d+)?"), ","),
]
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th")
_SPELT = re.compile(r"(minus |negative )?(?:an? (?=hundred|thousand|[mb]illion))?([a-z][a-z -]+)")
_VAGUE = re.compile(r"s\b")  # As in "hundreds", which the library reads as 100.


class Quantity(NamedTuple):
    readings: list[Decimal]  # 1.000 is one, or in some countries a thousand.
    unit: str = ""
    padded: bool = False  # It has zeros in front, as an id may.

    @property
    def value(self) -> Decimal:
        return self.readings[0]


def quantity(text: str) -> Quantity | None:
    """Read a plain text that is one number, with a unit or without."""
    found = _QUANTITY.fullmatch(text) or _QUANTITY.fullmatch(in_digits(text))
    if not found or (found["sign"] and found["late_sign"]):
        return None
    digits, sign = found["digits"], found["sign"] or found["late_sign"]
    exponent = found["exponent"] or ""
    readings = [Decimal(f"{sign}{size:f}{exponent}") for size in by_decimal_mark(digits).values()]
    unit = ((found["before"] or "") + (found["after"] or "")).strip()
    padded = digits[0] == "0" and digits[1:2].isdigit()
    unit = "" if unit in _ORDINAL_ENDINGS else unit
    return Quantity(readings, unit, padded) if readings else None


def by_decimal_mark(digits: str) -> dict[str, Decimal]:
    """Return what digits and their separators stand for, by each decimal mark that fits them."""
    marks = [mark for notation, mark in _NOTATIONS if notation.fullmatch(digits)]
    return {mark: Decimal(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")) for mark in marks}


def in_digits(text: str) -> str:
    """Write English number words in digits. Return any other text as it is."""
    spelt = _SPELT.fullmatch(text.lower())
    if not spelt or _VAGUE.search(spelt[2].split()[0]):
        return text
    number, _, rest = alpha2digit(spelt[2], "en", 0).partition(" ")
    if not number[:1].isdigit() or any(map(str.isdigit, rest)):
        return text
    unit = text[len(text) - len(rest) :]
    return f"{'-' if spelt[1] else ''}{number} {unit}".strip()


def same_digits(one: Decimal, other: Decimal) -> bool:
    """Whether they differ at most by a power of ten, as 5k and 5000 do."""

    def significant(number: Decimal) -> str:
        return "".join(map(str, number.as_tuple().digits)).strip("0")

    return significant(one) == significant(other) and one.is_signed() == other.is_signed()
