"""The tables that the `lookup` check asks. Only the operator names a URL or a query."""

from gadserve.config import Config, HttpLookup, SqlLookup
from gadserve.tables.base import Row, Table
from gadserve.tables.http import HttpTable
from gadserve.tables.sqlite import SqliteTable

__all__ = ["Row", "Table", "open_tables"]


def open_tables(config: Config) -> dict[str, Table]:
    """Return the configured tables. None connects before its first use."""
    return {name: _open(name, lookup, config) for name, lookup in config.lookups.items()}


def _open(name: str, lookup: SqlLookup | HttpLookup, config: Config) -> Table:
    if isinstance(lookup, HttpLookup):
        return HttpTable(name, lookup)
    database = config.databases[lookup.database]
    if database.sqlite is not None:
        return SqliteTable(name, lookup.query, database)
    from gadserve.tables.postgresql import PostgresTable  # psycopg is slow to import.

    return PostgresTable(name, lookup.query, database)
