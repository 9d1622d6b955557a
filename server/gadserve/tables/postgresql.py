"""A lookup in PostgreSQL, through a small pool."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool

from gadserve.config import Database
from gadserve.tables.base import Query, Row, Scalar, reaching

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# Raw cursors take $1 and leave % alone. Nothing outlives a transaction, so poolers are safe.
OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "prepare_threshold": None,
    "cursor_factory": psycopg.AsyncRawCursor,
    "client_encoding": "utf8",
}


def conninfo(database: Database) -> str:
    assert database.postgresql is not None
    return database.postgresql.get_secret_value()


@asynccontextmanager
async def read_only(connection: Connection, seconds: float) -> AsyncIterator[None]:
    """Hold a transaction that cannot write, and whose statements the server ends in time."""
    async with connection.transaction(force_rollback=True):
        await connection.execute(
            "SELECT set_config('transaction_read_only', 'on', true),"
            " set_config('statement_timeout', $1, true)",
            [str(max(1, round(seconds * 1000)))],
        )
        yield


class PostgresTable:
    def __init__(self, name: str, query: str, database: Database) -> None:
        self._what = f"The lookup table {name!r}"
        self._query = Query(query, lambda number: f"${number}")
        self._seconds = database.timeout
        self.fields, self.context = self._query.fields, self._query.context
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            conninfo(database),
            kwargs=OPTIONS,
            min_size=0,
            max_size=8,
            open=False,
            check=AsyncConnectionPool.check_connection,
            reconnect_timeout=database.timeout,  # Longer back-offs would outlast an outage.
        )

    async def contains(self, rows: Sequence[Row]) -> list[bool]:
        bound = [self._query.bind(row) for row in rows]
        batch = [list(map(_as_text, values)) for values in bound if values is not None]
        if not batch:
            return [False] * len(rows)
        async with reaching(self._what, self._seconds, psycopg.Error):
            await self._pool.open()
            async with self._pool.connection() as connection:
                found = iter(await self._ask(connection, batch))
        return [values is not None and next(found) for values in bound]

    async def close(self) -> None:
        await self._pool.close()

    async def _ask(self, connection: Connection, batch: list[list[str | None]]) -> list[bool]:
        try:
            async with read_only(connection, self._seconds), connection.cursor() as cursor:
                await cursor.executemany(self._query.text, batch, returning=True)  # Pipelined.
                found = [cursor.rowcount > 0]
                while cursor.nextset():
                    found.append(cursor.rowcount > 0)
                return found
        except psycopg.DataError:  # Some value is not of its column's type. Halve to find which.
            if not (half := len(batch) // 2):
                return [False]
            first = await self._ask(connection, batch[:half])
            return first + await self._ask(connection, batch[half:])


def _as_text(value: Scalar) -> str | None:
    """Untyped text takes the type of the column that it is compared with."""
    if value is None or isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else str(Decimal(value))
