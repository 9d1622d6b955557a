"""The ways to spell one value. Nothing here needs a model."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from gadserve.meaning import codes
from gadserve.meaning.moments import iso_forms, moments
from gadserve.meaning.numbers import quantity
from gadserve.meaning.relation import LONGEST_READ, URL, Relation, Scalar, relation, text_of
from gadserve.meaning.words import key, plain, words

__all__ = ["Relation", "Scalar", "abbreviates", "is_code", "relation", "respellings"]

_MOST_RESPELLINGS = 40
_MOST_DIGITS = 30
_LETTERS_OR_DIGITS = re.compile(r"(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])")


def abbreviates(meant: Scalar, written: Scalar) -> bool:
    """Whether one is the other's beginning or initials. That is evidence, and no proof."""
    if not (isinstance(meant, str) and isinstance(written, str)):
        return False
    short, long = sorted((plain(meant), plain(written)), key=lambda text: len(key(text)))
    letters, parts = key(short), words(long.casefold())
    if not letters.isalpha() or letters == key(long):
        return False
    initials = "".join(part[0] for part in parts)
    sounded = "".join("x" if part.startswith("ex") else part[0] for part in parts)  # As in XL.
    return key(long).startswith(letters) or letters in (initials, sounded)


def is_code(option: str) -> bool:
    """Whether it holds digits or is a standard code. A word like "no" is one only in capitals."""
    if any(map(str.isdigit, option)):
        return True
    return len(option) <= LONGEST_READ and codes.is_known_code(plain(option))


def respellings(meant: Scalar) -> Iterator[Scalar]:
    """Yield the usual other spellings of the same value, the likeliest first."""
    return islice(_respellings(meant), _MOST_RESPELLINGS)


def _respellings(meant: Scalar) -> Iterator[Scalar]:
    if meant is None or len(text := text_of(meant)) > LONGEST_READ:
        return
    seen: set[tuple[type, str]] = {(type(meant), meant if isinstance(meant, str) else text)}
    for candidate in _candidates(text):
        if (identity := (type(candidate), str(candidate))) not in seen:
            seen.add(identity)
            if relation(meant, candidate) is Relation.SAME:
                yield candidate


def _candidates(text: str) -> Iterator[Scalar]:
    if len(readings := moments(text)) == 1:
        yield from iso_forms(readings[0])
    if number := quantity(text):
        yield from _numerals(number.value)
    for code in codes.codes_of(text):
        yield from (code, code.upper(), code.lower())
    if url := URL.fullmatch(text):
        yield text.partition("://")[2] if url[1] else f"https://{text}"
    yield from _cases(text)
    if not readings:
        yield from _regrouped(text)


def _numerals(number: Decimal) -> Iterator[Scalar]:
    if abs(number.adjusted()) > _MOST_DIGITS:
        return
    if number == int(number):
        yield from (int(number), str(int(number)))
    digits = f"{number:f}"
    shortest = digits.rstrip("0").rstrip(".") if "." in digits else digits
    yield from (Decimal(shortest), shortest, digits, f"{number:.2f}", f"{number:.1f}")


def _cases(text: str) -> Iterator[str]:
    yield from (text, text.upper(), text.lower(), text.title(), text.capitalize())


def _regrouped(text: str) -> Iterator[Scalar]:
    parts = words(text)
    if (digits := "".join(parts)).isdecimal():
        yield digits
        if not digits.startswith("0"):
            yield int(digits)
        if len(digits) == 10:
            yield f"{digits[:3]}-{digits[3:6]}-{digits[6:]}"
    finer = [piece for part in parts for piece in _LETTERS_OR_DIGITS.split(part)]
    for pieces in (parts, finer):
        for separator in ("-", "_", "", " "):
            yield from islice(_cases(separator.join(pieces)), 4)
