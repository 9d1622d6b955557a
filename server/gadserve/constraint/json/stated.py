"""The grammar of a value that must be one of those that a source states."""

import json
from collections.abc import Iterator, Sequence

from gadserve.constraint import expr as ex
from gadserve.constraint.json.kinds import types_of
from gadserve.constraint.json.layout import words
from gadserve.constraint.json.numbers import ANY_NUMBER
from gadserve.constraint.json.schema import Parts, Schema

_MOST_ZEROS = 3  # Decimals that a value may be padded to.


def stated_shapes(
    schema: Schema, parts: Parts, values: Sequence[str], slot: int | None
) -> list[ex.Expr]:
    """`values` are decimals and ISO dates. Return none if the schema takes none of them."""

    def fitting(texts: list[str]) -> list[str]:
        return [t for t in texts if all(schema.accepts(part, _data(t)) for part in parts)]

    types, dates = types_of(parts), [value for value in values if _is_date(value)]
    most = _MOST_ZEROS if types & {"number", "string"} else 0
    decimals = [text for value in values if not _is_date(value) for text in _padded(value, most)]
    numbers = fitting([text for text in decimals if "number" in types or "." not in text])
    strings = fitting([*map(json.dumps, [*decimals, *dates])]) if "string" in types else []
    numbers = numbers if "integer" in types else []
    shapes: list[ex.Expr] = [ex.Loosely(ex.literals(numbers), ANY_NUMBER)] if numbers else []
    if strings:
        listed = ex.Loosely(words([*map(json.loads, strings)], slot), ex.ANY_TEXT)
        shapes.append(ex.seq(listed, ex.KEY))
    return shapes


def _is_date(value: str) -> bool:
    return "-" in value[1:]


def _data(text: str) -> object:
    return json.loads(text)


def _padded(value: str, most: int) -> Iterator[str]:
    """Yield 60.3, 60.30 and 60.300."""
    whole, _, fraction = value.partition(".")
    fraction = fraction.rstrip("0")
    for places in range(len(fraction), max(most, len(fraction)) + 1):
        yield f"{whole}.{fraction:0<{places}}" if places else whole
