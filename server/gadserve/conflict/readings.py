"""What becomes of a `stated` value that the model meant otherwise."""

import re
from datetime import date
from decimal import Decimal
from typing import Any

from gadserve.checks.amounts import number_in
from gadserve.meaning.numbers import quantity
from gadserve.meaning.words import plain
from gadserve.stating.dates import printed_dates
from gadserve.stating.statements import Stated, Statements, scrambled

_THREE_PARTS = re.compile(r"(\d{1,4})[-/. ](\d\d?)[-/. ](\d{1,4})(?!\d)")
_LONGEST = 80


def statements_meant(meant: Any, statements: Statements) -> list[Stated]:
    """Return the stated values that the model was reading, however it spelt or misread them.

    63 is a misreading of "63.000", and 2027-04-03 one of "03/04/2027" where the day comes first.
    A value that is merely near one is no reading of it.
    """
    if (number := number_in(meant)) is not None:
        return [number] if statements.places(number) else statements.misread_as(number)
    if not isinstance(meant, str) or len(meant) > _LONGEST:
        return []
    days = [day for printed in printed_dates(meant) for day in printed.readings.values()]
    amount = quantity(plain(meant))
    readings: list[Stated] = [*days, *(amount.readings if amount else ())]
    if stated := [each for each in readings if statements.places(each)]:
        return stated
    if parts := _THREE_PARTS.match(meant.strip()):
        return statements.misread_as(scrambled(*map(int, parts.groups())))
    return statements.misread_as(amount.value) if amount else []


def is_same_day(one: Stated | None, other: Stated | None) -> bool:
    """Whether two dates differ in their years alone."""
    are_dates = isinstance(one, date) and isinstance(other, date)
    return are_dates and f"{one:%m%d}" == f"{other:%m%d}"


def spelt_like(stated: Stated, written: Any) -> Any:
    """Return the value in the JSON type that the model wrote."""
    if isinstance(stated, date):
        return stated.isoformat()
    if isinstance(written, str):
        return f"{stated:f}"
    return int(stated) if stated == int(stated) else Decimal(f"{stated:f}")
