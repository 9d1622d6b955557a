"""Whether one JSON scalar stands for another, as far as that can be said without a model."""

import math
import re
from decimal import Decimal
from enum import Enum, auto

from gadserve.meaning import codes
from gadserve.meaning.moments import moments
from gadserve.meaning.numbers import Quantity, quantity, same_digits
from gadserve.meaning.words import is_plural, key, plain, same_but_for_separators, words

Scalar = str | int | float | Decimal | bool | None

LONGEST_READ = 200  # Characters. A longer text is no number, date or name.
URL = re.compile(r"(?:(https?)://)?((?:[\w-]+\.)+[a-z]{2,}(?::\d+)?)([/?#]\S*)?", re.I)
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+")
_LONGEST_ABBREVIATION = 6  # Letters, as in "config".
_NOISY_DECIMALS = 10
_LONGEST_ENDING = 3  # Letters, as in "cancelled".


class Relation(Enum):
    SAME = auto()
    DIFFERENT = auto()  # Certainly another value.
    UNKNOWN = auto()  # Only a language model could say.


SAME, DIFFERENT, UNKNOWN = Relation.SAME, Relation.DIFFERENT, Relation.UNKNOWN


def relation(meant: Scalar, written: Scalar) -> Relation:
    """Where there is doubt it is never SAME, which would let a wrong value through."""
    if not isinstance(meant, str) and not isinstance(written, str):
        return _of_literals(meant, written)
    one, other = text_of(meant), text_of(written)
    if one == other:
        return SAME
    if meant is None or written is None:
        return UNKNOWN
    both_strings = isinstance(meant, str) and isinstance(written, str)
    if max(len(one), len(other)) > LONGEST_READ:
        return _of_spelling(one, other) or _of_content(one, other)
    return (
        _of_addresses(one, other)
        or _of_moments(one, other)
        or _of_quantities(one, other, both_strings)
        or _of_spelling(one, other)
        or _of_names(one, other)
        or _of_content(one, other)
    )


def text_of(value: Scalar) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return plain(value) if isinstance(value, str) else str(_decimal(value))


def _decimal(number: int | float | Decimal) -> Decimal:
    return Decimal(str(number) if isinstance(number, float) else number)


def _of_literals(meant: float | Decimal | None, written: float | Decimal | None) -> Relation:
    if meant is None or written is None:
        return SAME if meant is written else DIFFERENT
    if isinstance(meant, bool) != isinstance(written, bool):
        return UNKNOWN
    one, other = _decimal(meant), _decimal(written)
    if not (one.is_finite() and other.is_finite()):
        return UNKNOWN
    return SAME if one == other or _is_float_noise(one, other) else DIFFERENT


def _is_float_noise(one: Decimal, other: Decimal) -> bool:
    """Models have learnt to write 12.000000000000002 for 12."""
    noisy = min(int(number.as_tuple().exponent) for number in (one, other)) <= -_NOISY_DECIMALS
    return noisy and math.isclose(one, other, rel_tol=1e-14)


def _of_addresses(one: str, other: str) -> Relation | None:
    """In an address no dot or hyphen is a mere separator."""
    if _EMAIL.fullmatch(one) and _EMAIL.fullmatch(other):
        return SAME if one.lower() == other.lower() else DIFFERENT
    first, second = URL.fullmatch(one), URL.fullmatch(other)
    if not (first and second):
        return None
    hosts = {url[2].lower().removeprefix("www.") for url in (first, second)}
    paths = [(url[3] or "").removesuffix("/") for url in (first, second)]
    if len(hosts) > 1 or paths[0].lower() != paths[1].lower():
        return DIFFERENT if any(url[1] or url[3] for url in (first, second)) else UNKNOWN
    schemes = {url[1].lower() for url in (first, second) if url[1]}
    alike = len(schemes) < 2 and first[2].lower() == second[2].lower() and paths[0] == paths[1]
    return SAME if alike else UNKNOWN


def _of_quantities(one: str, other: str, both_strings: bool) -> Relation | None:
    first, second = quantity(one), quantity(other)
    if not (first and second):
        return None
    if first.value != second.value:
        return UNKNOWN if _may_convert(first, second) else DIFFERENT
    if both_strings and (first.padded or second.padded) and _digits(one) != _digits(other):
        return UNKNOWN  # As ids, 007 and 7 may be two.
    if first.unit and second.unit:
        return relation(first.unit, second.unit)
    unit = first.unit or second.unit
    return SAME if not unit or codes.is_currency(unit) else UNKNOWN


def _may_convert(first: Quantity, second: Quantity) -> bool:
    if set(first.readings) & set(second.readings):
        return True
    measures = [unit for unit in (first.unit, second.unit) if unit and not codes.is_currency(unit)]
    if not measures or relation(first.unit, second.unit) is SAME:
        return False
    other_units = len(measures) == 2 and codes.distinct_members(*measures)
    return other_units or same_digits(first.value, second.value)


def _of_moments(one: str, other: str) -> Relation | None:
    firsts, seconds = moments(one), moments(other)
    if not (firsts or seconds):
        return None
    if not (firsts and seconds):
        return _of_spelling(one, other) or UNKNOWN
    if len(firsts) > 1 and firsts == seconds:  # Open in the same way.
        return SAME
    pairs = [(first, second) for first in firsts for second in seconds]
    equal = [first.filled() == second.filled() for first, second in pairs]
    if all(equal):
        return SAME
    possible = any(equal) or any(first.may_be(second) for first, second in pairs)
    return UNKNOWN if possible else DIFFERENT


def _of_spelling(one: str, other: str) -> Relation | None:
    if not same_but_for_separators(one, other):
        return None
    letters = (re.findall(r"[^\W\d_]+", text) for text in (one, other))
    return DIFFERENT if any(map(codes.distinct_by_case, *letters)) else SAME


def _of_names(one: str, other: str) -> Relation | None:
    if codes.same_member(one, other):
        return SAME
    if codes.distinct_members(one, other):
        return DIFFERENT
    return SAME if is_plural(one, other) or is_plural(other, one) else None


def _of_content(meant: str, written: str) -> Relation:
    digits, other_digits = _digits(meant), _digits(written)
    other_figures = digits and other_digits and digits != other_digits
    return DIFFERENT if other_figures or _is_cut(meant, written) else UNKNOWN


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))


def _is_cut(whole: str, part: str) -> bool:
    """One word that is cut short may be its abbreviation or its stem."""
    kept, cut = len(key(part)), len(key(whole)) - len(key(part))
    if not kept or cut <= 0 or not key(whole).startswith(key(part)):
        return False
    if len(words(whole)) > 1:
        return kept > 1 and not codes.is_known_code(part)  # "en" may do for "en-US".
    return kept > _LONGEST_ABBREVIATION and cut > _LONGEST_ENDING
