"""A lookup in a SQLite file, opened read-only."""

import asyncio
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from decimal import Decimal

from gadserve.config import Database
from gadserve.tables.base import Query, Row, Scalar, reaching


def connect(database: Database) -> sqlite3.Connection:
    """Open the file read-only. The connection stops working when the time limit passes."""
    assert database.sqlite is not None
    connection = sqlite3.connect(
        f"{database.sqlite.as_uri()}?mode=ro", database.timeout, isolation_level=None, uri=True
    )
    deadline = time.monotonic() + database.timeout
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1_000)
    return connection


class SqliteTable:
    def __init__(self, name: str, query: str, database: Database) -> None:
        self._what = f"The lookup table {name!r}"
        self._query = Query(query, lambda number: f"?{number}")
        self._database = database
        self.fields, self.context = self._query.fields, self._query.context

    async def contains(self, rows: Sequence[Row]) -> list[bool]:
        if not rows:
            return []
        async with reaching(self._what, self._database.timeout, sqlite3.Error, MemoryError):
            return await asyncio.to_thread(self._ask, rows)

    async def close(self) -> None:
        """Nothing is held: each batch opens the file afresh, and so sees one that was replaced."""

    def _ask(self, rows: Sequence[Row]) -> list[bool]:
        with closing(connect(self._database)) as connection:
            connection.execute("BEGIN")  # One snapshot for the batch.
            return [self._has(connection, self._query.bind(row)) for row in rows]

    def _has(self, connection: sqlite3.Connection, values: list[Scalar] | None) -> bool:
        if values is None or not all(map(_fits, values)):
            return False
        native = [float(value) if isinstance(value, Decimal) else value for value in values]
        return connection.execute(self._query.text, native).fetchone() is not None


def _fits(value: Scalar) -> bool:
    """Say whether SQLite can hold a number unrounded. Rounded, it could match a neighbour."""
    if isinstance(value, Decimal):
        return Decimal(repr(float(value))) == value
    return not isinstance(value, int) or -(2**63) <= value < 2**63
