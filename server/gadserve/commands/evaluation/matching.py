"""Whether an answer is the expected one. A key that the label leaves out is not judged."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from gadserve.commands.answers import Path, leaves


def matches(answer: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        is_object = isinstance(answer, dict)
        return is_object and all(matches(answer.get(key), each) for key, each in expected.items())
    if isinstance(expected, list):
        same_size = isinstance(answer, list) and len(answer) == len(expected)
        return same_size and all(map(matches, answer, expected))
    if isinstance(answer, str) and isinstance(expected, str):
        return answer.strip() == expected.strip()
    if isinstance(answer, bool) or isinstance(expected, bool) or None in (answer, expected):
        return answer is expected
    try:  # Pydantic writes a Decimal as a string.
        return Decimal(str(answer)) == Decimal(str(expected))
    except InvalidOperation:
        return False


def judged_values(answer: Any, expected: Any, path: Path = ()) -> Iterator[tuple[Path, bool]]:
    """Yield the path of each value that the label speaks of, and whether it is right."""
    if answer and isinstance(answer, dict) and isinstance(expected, dict):
        for key in filter(expected.__contains__, answer):
            yield from judged_values(answer[key], expected[key], (*path, key))
    elif answer and isinstance(answer, list) and isinstance(expected, list):
        for index, item in enumerate(answer):
            if index < len(expected):
                yield from judged_values(item, expected[index], (*path, index))
            else:
                yield from ((place, False) for place, _ in leaves(item, (*path, index)))
    else:
        yield from ((place, matches(answer, expected)) for place, _ in leaves(answer, path))


def in_order_of(answer: Any, expected: Any) -> Any:
    """Return the label with each list's items moved to where the answer has their like."""
    if isinstance(answer, dict) and isinstance(expected, dict):
        return {key: in_order_of(answer.get(key), each) for key, each in expected.items()}
    if not (isinstance(answer, list) and isinstance(expected, list)):
        return expected
    pairs = {
        (place, index): in_order_of(item, wanted)
        for place, item in enumerate(answer)
        for index, wanted in enumerate(expected)
    }

    def likeness(pair: tuple[int, int]) -> tuple[bool, int]:
        item, wanted = answer[pair[0]], pairs[pair]
        return matches(item, wanted), sum(right for _, right in judged_values(item, wanted))

    placed: dict[int, Any] = {}
    unplaced = dict(enumerate(expected))
    for place, index in sorted(pairs, key=likeness, reverse=True):
        if place not in placed and index in unplaced:
            placed[place] = pairs[place, index]
            del unplaced[index]
    size = max(placed, default=-1) + 1  # An item that pairs with none is matched with nothing.
    return [*(placed.get(place, NOTHING) for place in range(size)), *unplaced.values()]


class _Nothing:
    """Equal to no value."""


NOTHING = _Nothing()
