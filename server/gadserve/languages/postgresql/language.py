"""PostgreSQL: its parser for syntax, then the DDL or the operator's server for names."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psycopg

from gadserve.config import Database
from gadserve.errors import InvalidConstraint
from gadserve.languages.base import SQL_CHARACTERS, unreadable
from gadserve.languages.postgresql.ddl import Catalogue
from gadserve.languages.postgresql.names import SYSTEM_COLUMNS
from gadserve.languages.postgresql.syntax import Rejected, parse_query
from gadserve.languages.sql.grammar import Names, sql_grammar
from gadserve.languages.sql.repairs import is_plausible_repair
from gadserve.languages.sql.scopes import column_violation, hopeless
from gadserve.tables.base import reaching
from gadserve.tables.postgresql import OPTIONS, Connection, conninfo, read_only
from gadserve.violations import Violation

_PREPARE = "PREPARE candidate AS "
_OUT_OF_SCOPE = re.compile(r"column .* (does not exist|is ambiguous)")
_QUERY_FAULTS = (
    "0A",
    "22",
    "3F",
    "42",
    "54",
)  # SQLSTATE classes. Any other is the server's violation.
_RELATIONS = """
SELECT nspname, relname, array_agg(attname::text ORDER BY attnum), format(
  'CREATE TABLE %s (%s);', c.oid::regclass,
  string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT')
GROUP BY nspname, relname, c.oid ORDER BY nspname, relname"""


class Postgresql:
    def __init__(
        self, ddl: str | None, names: Names | None, judge: Catalogue | Database | None
    ) -> None:
        if names is not None and not names.tables:
            raise InvalidConstraint("There is no table to query. Define one.", param="language")
        if names is not None:  # The name of a table stands for its whole row.
            names = Names(
                names.schemas, names.tables, {*names.columns, *names.tables, *SYSTEM_COLUMNS}
            )
        self.ddl = ddl
        self.ebnf = sql_grammar("postgresql", names)
        self.relaxed_ebnf = sql_grammar("postgresql", None)
        self._names, self._judge = names, judge

    async def check(self, text: str, *, final: bool) -> Violation | None:
        if violation := unreadable(text, SQL_CHARACTERS):
            return violation
        if not final:  # Only DDL tells of names early: the operator's server is asked at the end.
            if not isinstance(self._judge, Catalogue):
                return None
            return await asyncio.to_thread(hopeless, self._check_offline, text, "postgresql")
        if violation := await asyncio.to_thread(self._check_offline, text):
            return violation
        return await _prepare(self._judge, text) if isinstance(self._judge, Database) else None

    def suspect_name(self, text: str) -> int | None:
        return self._names.stray(text, "postgresql") if self._names else None

    def is_plausible_repair(self, repair: str, meant: str, prompt: str, *, final: bool) -> bool:
        return not self._names or is_plausible_repair(repair, meant, prompt, "postgresql", final)

    def _check_offline(self, text: str) -> Violation | None:
        try:
            query = parse_query(text)
            if isinstance(self._judge, Catalogue):
                self._judge.resolve(query, text)
        except Rejected as rejection:
            return _violation(str(rejection), text, rejection.start)
        return None


def _violation(message: str, text: str, start: int) -> Violation:
    if start and _OUT_OF_SCOPE.fullmatch(message):
        return column_violation(message, text, "postgresql", start, start)
    return Violation.of_program(message, start, len(text))


async def open_postgresql(ddl: str | None, database: Database | None) -> Postgresql:
    if database is None:
        return await asyncio.to_thread(_from_ddl, ddl)
    async with _session(database) as connection:
        rows = await (await connection.execute(_RELATIONS)).fetchall()
    columns = {column for row in rows for column in row[2]}
    names = Names({row[0] for row in rows}, {row[1] for row in rows}, columns)
    return await asyncio.to_thread(Postgresql, "\n".join(row[3] for row in rows), names, database)


def _from_ddl(ddl: str | None) -> Postgresql:
    if ddl is None:
        return Postgresql(None, None, None)
    try:
        catalogue = Catalogue(ddl)
    except Rejected as error:
        raise InvalidConstraint(f"PostgreSQL rejects the DDL: {error}", param="language") from None
    return Postgresql(ddl, catalogue.names(), catalogue)


@asynccontextmanager
async def _session(database: Database) -> AsyncIterator[Connection]:
    async with (
        reaching("The database", database.timeout, psycopg.Error),
        await psycopg.AsyncConnection.connect(conninfo(database), **OPTIONS) as connection,
        read_only(connection, database.timeout),
    ):
        yield connection


async def _prepare(database: Database, text: str) -> Violation | None:
    """PREPARE resolves names and types. It neither plans nor runs, so calls no function."""
    async with _session(database) as connection:
        try:
            # Binary results need the extended protocol, in which the server takes one statement.
            await connection.execute(_PREPARE + text, binary=True)
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_QUERY_FAULTS):
                raise
            start = int(error.diag.statement_position or 0) - 1 - len(_PREPARE)
            return _violation(error.diag.message_primary or "rejected", text, max(0, start))
        await connection.execute("DEALLOCATE candidate")
    return None
