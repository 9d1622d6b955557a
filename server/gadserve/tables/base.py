"""What every lookup table has in common."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

from gadserve.config import placeholders
from gadserve.errors import Unavailable
from gadserve.text import sql

Scalar = str | int | Decimal | None

NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")  # No database or parser written in C takes these.

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Row:
    value: Any
    fields: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)


class Table(Protocol):
    fields: frozenset[str]  # The sibling properties that the operator's query binds.
    context: frozenset[str]  # The names of the request's `context` that it binds.

    async def contains(self, rows: Sequence[Row]) -> list[bool]:
        """Say which rows are in the table now. Raise Unavailable rather than guess."""

    async def close(self) -> None: ...


@asynccontextmanager
async def reaching(what: str, seconds: float, *failures: type[Exception]) -> AsyncIterator[None]:
    """Limit the time, and turn a failure into a 503. Its cause may hold secrets, so is logged."""
    caught: tuple[type[Exception], ...] = (TimeoutError, *failures)
    try:
        async with asyncio.timeout(seconds):
            yield
    except caught as error:
        _log.warning("%s failed: %s: %s", what, type(error).__name__, error)
        raise Unavailable(f"{what} is unavailable. Try again, or tell the operator.") from None


class Query:
    """An operator's query in a driver's own style, and the values that it binds."""

    def __init__(self, text: str, marker: Callable[[int], str]) -> None:
        self._names = placeholders(text)
        markers = {name: marker(number) for number, name in enumerate(self._names, 1)}
        for found in reversed(list(sql.placeholders(text))):
            text = text[: found.start] + markers[found.text[1:]] + text[found.end :]
        self.text = text
        self.fields = self._under("fields.")
        self.context = self._under("context.")

    def bind(self, row: Row) -> list[Scalar] | None:
        """Return the parameters, or None if no table could hold one. An absent one is NULL."""
        known = {"value": row.value}
        known |= {f"fields.{name}": row.fields.get(name) for name in self.fields}
        known |= {f"context.{name}": row.context.get(name) for name in self.context}
        values = [_plain(known[name]) for name in self._names]
        return values if all(map(_storable, values)) else None

    def _under(self, prefix: str) -> frozenset[str]:
        return frozenset(n.removeprefix(prefix) for n in self._names if n.startswith(prefix))


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        value = Decimal(repr(value))
    small = isinstance(value, Decimal) and value.is_finite() and value.adjusted() < 40
    return int(value) if small and value == int(value) else value


def _storable(value: Any) -> bool:
    if isinstance(value, str):
        return not NOT_TEXT.search(value)
    return value is None or (isinstance(value, int | Decimal) and Decimal(value).is_finite())
