"""Numbers that are written as strings, as Pydantic's `Decimal` may be."""

import re
from decimal import Decimal
from typing import Any

from gadserve.checks.shapes import Shape
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.schema import Schema

_DECIMAL = re.compile(r"[+-]?(\d{1,24}(\.\d{0,24})?|\.\d{1,24})([eE][+-]?\d{1,3})?", re.ASCII)


def number_in(data: Any) -> Decimal | None:
    """Return the number that a value is, or that it spells."""
    if isinstance(data, str):
        return Decimal(str(data)) if _DECIMAL.fullmatch(data) else None
    if isinstance(data, float):
        return Decimal(float.__repr__(data))
    return Decimal(data) if isinstance(data, int | Decimal) and type(data) is not bool else None


class Amounts:
    """Tells the strings of one document that are numbers from those that only look so."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._shapes: dict[Value, Shape] = {}

    def __contains__(self, value: Value) -> bool:
        if not isinstance(value.data, str) or number_in(value.data) is None:
            return False
        # Pydantic offers a number or a string for a Decimal. A zip code is only ever a string.
        named = [part.get("type", ()) for part in self._shape(value).parts]
        types = {name for each in named for name in ([each] if isinstance(each, str) else each)}
        return {"number", "string"} <= types

    def _shape(self, value: Value) -> Shape:
        if value not in self._shapes:
            self._shapes[value] = (
                self._shape(value.parent).at(value.key)
                if value.parent
                else Shape.of(self._schema, closed=False)
            )
        return self._shapes[value]
