"""Find the dates in a text, each with every way to read it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import regex

from gadserve.stating.customs import month_key, months

_NAME = r"(?P<name>\p{L}[\p{L}\p{M}]{2,15})\.?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th|er|º)?"
_YEAR = r"(?P<year>\d{4}|'?\d\d(?![.,:]\d))"
_GAP = r"(?:[ \xa0](?:de|of)[ \xa0]|[-/.,]?[ \xa0]{0,2})"
_DATE = regex.compile(
    rf"""(?<!\d|\d[-/.,])(?:
        (?P<first>\d{{4}}|\d\d?) \ ?(?P<mark>[-/.])\ ? (?P<second>\d\d?) \ ?(?P=mark)\ ?
            (?P<third>\d{{4}}|\d\d?) (?!(?P=mark)\d)
      | (?P<year>\d{{4}}) \ ?[年년]\ ? (?P<month>\d\d?) \ ?[月월]\ ? (?P<day>\d\d?) \ ?[日일]
      | (?P<year>\d{{4}}) [-/] {_NAME} [-/] {_DAY}
      | {_DAY} {_GAP} {_NAME} {_GAP} {_YEAR}
      | (?<!\p{{L}}) {_NAME} \ ? {_DAY} (?:,\ ?|\ ) {_YEAR}
      | (?<!\w) (?P<compact>\d{{8}}) (?!\w)
    )(?!\d)""",
    regex.VERBOSE | regex.IGNORECASE,
)
_LAST_SHORT_YEAR = 68  # As in POSIX: 68 is 2068, and 69 is 1969.
_YEARS, _COMPACT_YEARS = range(1000, 2200), range(1990, 2060)
CERTAIN = ""  # In the place of an order, where the text shows which part is which.


class PrintedDate(NamedTuple):
    start: int
    end: int
    readings: dict[str, date]  # By order.
    may_be_a_number: bool = False


def printed_dates(text: str) -> Iterator[PrintedDate]:
    offset = 0
    while found := _DATE.search(text, offset):
        if readings := dict(_readings(found)):
            yield PrintedDate(*found.span(), readings, bool(found["compact"]))
        offset = found.end() if readings else found.start() + 1


def _readings(found: regex.Match[str]) -> Iterator[tuple[str, date]]:
    for order, year, month, day in _fields(found):
        year = year.lstrip("'")
        number = int(year)
        if len(year) == 2:
            number += 2000 if number <= _LAST_SHORT_YEAR else 1900
        if len(day) <= 2 and number in (_COMPACT_YEARS if found["compact"] else _YEARS):
            with suppress(ValueError):
                yield order, date(number, int(month), int(day))


def _fields(found: regex.Match[str]) -> list[tuple[str, str, str | int, str]]:
    """Return each order with the year, the month and the day that it gives."""
    if found["day"]:
        month = found["month"] or months().get(month_key(found["name"]), 0)
        return [(CERTAIN, found["year"], month, found["day"])]
    if digits := found["compact"]:
        first, second, year = digits[:2], digits[2:4], digits[4:]
        iso = (CERTAIN, digits[:4], digits[4:6], digits[6:])
        return [iso, ("dmy", year, second, first), ("mdy", year, first, second)]
    first, second, third = found["first"], found["second"], found["third"]
    if len(first) == 4:
        return [(CERTAIN, first, second, third)]
    return [
        ("dmy", third, second, first),
        ("mdy", third, first, second),
        ("ymd", first, second, third),
    ]
