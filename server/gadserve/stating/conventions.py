"""Infer how a source writes its numbers and dates, from the ones that can be read one way only."""

from collections import Counter
from collections.abc import Collection, Sequence

from gadserve.stating.amounts import PrintedNumber
from gadserve.stating.dates import CERTAIN, PrintedDate

_OTHER_MARK = {".": ",", ",": "."}


def separates_thousands(numbers: Sequence[PrintedNumber]) -> dict[str, bool]:
    """Say of each mark whether it does in a number such as 63.000, where the source shows it."""
    votes = Counter[str]()  # For, less against.
    doubtful = [number for number in numbers if is_doubtful(number)]
    for number in numbers:
        if len(number.readings) == 1 and not number.digits.isdigit():
            (mark,) = number.readings
            votes[_OTHER_MARK[mark]] += 1
            votes[mark] -= mark in number.digits
    for number in doubtful:
        # Money has no third decimal, and a source seldom pads several numbers to one.
        is_money = number.currency is not None and number.currency.decimals < 3
        is_padded = number.digits.endswith("0") and len(doubtful) > 1
        votes[doubtful_mark(number)] += is_money or is_padded
    return {mark: count > 0 for mark, count in votes.items() if count}


def is_doubtful(number: PrintedNumber) -> bool:
    return len(set(number.readings.values())) > 1


def doubtful_mark(number: PrintedNumber) -> str:
    return number.digits[-4]


def likely_orders(dates: Sequence[PrintedDate], numbers: Sequence[PrintedNumber]) -> set[str]:
    """Return the orders that read all the dates. Of several, the source's currency picks one."""
    orders = {"dmy", "mdy", "ymd"}
    numeric = (each for each in dates if CERTAIN not in each.readings and not each.may_be_a_number)
    for each in numeric:
        orders &= each.readings.keys()
    if not orders:  # It mixes them.
        return {"dmy", "mdy", "ymd"}
    customary = {number.currency.order for number in numbers if number.currency} - {None}
    return _narrowed(orders, customary)


def _narrowed(orders: set[str], customary: Collection[str | None]) -> set[str]:
    return {order for order in orders if order in customary} or orders
