"""What one source states: each number and date, with where it stands."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from gadserve.stating import conventions
from gadserve.stating.amounts import PrintedNumber, printed_numbers
from gadserve.stating.dates import CERTAIN, PrintedDate, printed_dates

Stated = Decimal | date

_MOST_PLACES = 64  # Of one value in one passage.


class Statement(NamedTuple):
    passage: str
    start: int
    end: int
    values: tuple[Stated, ...]  # More than one, where nothing settles how to read it.


class Statements:
    """`decimal` and `order` settle what a source leaves open. Without them they are inferred."""

    def __init__(self, texts: Mapping[str, str], decimal: str | None, order: str | None) -> None:
        self._decimal, self._order = decimal, order
        self._places: dict[Stated, dict[str, list[Statement]]] = defaultdict(dict)
        self._misread: dict[object, dict[Stated, None]] = defaultdict(dict)
        for name, text in texts.items():  # Each passage may have conventions of its own.
            for statement, misreadings in self._read(name, text):
                self._add(statement, misreadings)

    def values(self) -> list[Stated]:
        return list(self._places)

    def places(self, value: Stated, passage: str | None = None) -> list[Statement]:
        """Those that can be read no other way come first."""
        by_passage = self._places.get(value, {})
        names = by_passage if passage is None else [passage]
        found = [statement for name in names for statement in by_passage.get(name, ())]
        return sorted(found, key=lambda statement: len(statement.values) > 1)

    def misread_as(self, written: Decimal | tuple[int, ...]) -> list[Stated]:
        """Return the values that a reader with other conventions would take for this one.

        A date is given as its `scrambled` parts.
        """
        return list(self._misread.get(written, ()))

    def _add(self, statement: Statement, misreadings: set[object]) -> None:
        for value in statement.values:
            places = self._places[value].setdefault(statement.passage, [])
            if len(places) < _MOST_PLACES:
                places.append(statement)
            for misreading in misreadings:
                self._misread[misreading][value] = None

    def _read(self, name: str, text: str) -> Iterator[tuple[Statement, set[object]]]:
        dates = list(printed_dates(text))
        numbers = list(printed_numbers(_without(text, dates)))
        orders = {self._order} if self._order else conventions.likely_orders(dates, numbers)
        for each in dates:
            days = _days(each, orders)
            parts = {scrambled(day.year, day.month, day.day) for day in each.readings.values()}
            yield Statement(name, each.start, each.end, days), {*parts}
        thousands = conventions.separates_thousands(numbers)
        for number in numbers:
            sizes = self._sizes(number, thousands)
            values = tuple(size.copy_sign(sign) for size in sizes for sign in number.signs)
            yield Statement(name, number.start, number.end, values), _misreadings(number)

    def _sizes(self, number: PrintedNumber, thousands: Mapping[str, bool]) -> list[Decimal]:
        sizes = sorted(set(number.readings.values()))
        if len(sizes) == 1:
            return sizes
        mark = conventions.doubtful_mark(number)
        separates = mark != self._decimal if self._decimal else thousands.get(mark)
        return sizes if separates is None else [sizes[separates]]


def scrambled(*parts: int) -> tuple[int, ...]:
    """Return what a date's parts have in common with any other order of them."""
    return tuple(sorted(part % 100 for part in parts))


def _days(printed: PrintedDate, orders: set[str]) -> tuple[date, ...]:
    readings = printed.readings
    likely = [day for order, day in readings.items() if order in orders or order == CERTAIN]
    return tuple(dict.fromkeys(likely or readings.values()))


def _misreadings(number: PrintedNumber) -> set[object]:
    """With any of its marks for the decimal one, or cut off there. A sign is never misread."""
    if number.digits.isdigit():
        return set()
    parts = number.digits.replace(",", ".").replace("'", ".").replace(" ", ".").split(".")
    cuts = [("".join(parts[:cut]), "".join(parts[cut:])) for cut in range(1, len(parts) + 1)]
    sizes = {Decimal(f"0{whole}.{fraction}") for whole, fraction in cuts}
    sizes |= {Decimal(f"0{whole}") for whole, fraction in cuts if len(fraction) % 3 == 0}
    return {size.copy_sign(sign) for size in sizes for sign in number.signs}


def _without(text: str, dates: list[PrintedDate]) -> str:
    """Blank the dates out: their parts are no numbers of their own."""
    pieces, done = [], 0
    for start, end, _, may_be_a_number in dates:
        if not may_be_a_number:
            pieces += [text[done:start], "\0" * (end - start)]
            done = end
    return "".join([*pieces, text[done:]])
