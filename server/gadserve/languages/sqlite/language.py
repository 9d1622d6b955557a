"""SQLite: the real library prepares each query. None is ever run."""

import asyncio
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

from gadserve.config import Database
from gadserve.errors import InvalidConstraint, LimitExceeded, Unavailable
from gadserve.languages.base import SQL_CHARACTERS, unreadable
from gadserve.languages.sql.grammar import Names, sql_grammar
from gadserve.languages.sql.repairs import is_plausible_repair
from gadserve.languages.sql.scopes import column_violation, hopeless
from gadserve.languages.sqlite.quotes import with_strict_names
from gadserve.languages.sqlite.sandbox import build_image, guard_queries, scratch
from gadserve.tables.sqlite import connect
from gadserve.text.sql import joined_names, scan
from gadserve.violations import Violation

_RELATIONS = r"""SELECT name, sql FROM sqlite_master
WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"""
_CULPRIT = re.compile(r'near "(.+)": syntax error|(?:no such \w+|ambiguous column name): (.+)')
_WITHOUT_QUOTES = str.maketrans("", "", '"`[]')
_QUERY_FAULTS = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_SCHEMA)
_UNREACHABLE = "The database cannot be read. Try again, or tell the operator."


class Sqlite:
    def __init__(self, ddl: str | None, database: Database | None) -> None:
        self._database = database
        self._image = None if ddl is None else build_image(ddl)
        self.ddl = ddl
        self._names = self._read_names() if self._has_tables else None
        self.ebnf = sql_grammar("sqlite", self._names)
        self.relaxed_ebnf = sql_grammar("sqlite", None)

    async def check(self, text: str, *, final: bool) -> Violation | None:
        if violation := unreadable(text, SQL_CHARACTERS):
            return violation
        if final:
            return await asyncio.to_thread(self._prepare, text)
        if not self._names:
            return None
        return await asyncio.to_thread(hopeless, self._prepare, text, "sqlite")

    def suspect_name(self, text: str) -> int | None:
        return self._names.stray(text, "sqlite") if self._names else None

    def is_plausible_repair(self, repair: str, meant: str, prompt: str, *, final: bool) -> bool:
        return not self._names or is_plausible_repair(repair, meant, prompt, "sqlite", final)

    @property
    def _has_tables(self) -> bool:
        return self._database is not None or self._image is not None

    def _open(self) -> sqlite3.Connection:
        return scratch(self._image) if self._database is None else connect(self._database)

    def _read_names(self) -> Names:
        try:
            with closing(self._open()) as connection:
                relations = dict(connection.execute(_RELATIONS))
                query = "SELECT name FROM pragma_table_xinfo(?)"
                columns = {
                    row[0] for name in relations for row in connection.execute(query, [name])
                }
        except MemoryError:
            raise LimitExceeded("A view is too complex. Remove it.", param="language") from None
        except sqlite3.Error as error:
            if self._database is not None:
                raise Unavailable(_UNREACHABLE) from error
            raise InvalidConstraint(f"SQLite rejects the DDL: {error}", param="language") from None
        if not relations:
            raise InvalidConstraint("There is no table to query. Define one.", param="language")
        self.ddl = self.ddl or "\n".join(f"{sql};" for sql in relations.values())
        virtual = any(sql.startswith("CREATE VIRTUAL") for sql in relations.values())
        return Names({"main"}, relations.keys(), columns | {"rowid", "oid", "_rowid_"}, virtual)

    def _prepare(self, text: str) -> Violation | None:
        strict = with_strict_names(text, self._names.words if self._names else ())
        try:
            # A view holds exactly one SELECT, and its names are not resolved until it is used.
            with closing(scratch(None)) as connection:
                connection.execute(f"EXPLAIN CREATE TEMP VIEW candidate AS {text}")
            if self._has_tables:
                with closing(self._open()) as connection:
                    guard_queries(connection)
                    connection.execute(f"EXPLAIN {strict.text}")
        except MemoryError:
            return Violation.of_program("The query is too complex.", 0, len(text))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF  # Its family.
            if self._database and code not in _QUERY_FAULTS:
                raise Unavailable(_UNREACHABLE) from error
            message = str(error).replace("not allowed in views", "not allowed: write the values")
            places = _locate(message, text)
            if places and message.startswith(("no such column", "ambiguous column")):
                violation = column_violation(message, text, "sqlite", places[0], places[-1])
                return replace(
                    violation, end=max(violation.end, *(strict.shown_by.get(p, 0) for p in places))
                )
            return Violation.of_program(message, min(places, default=0), len(text))
        return None


def _locate(message: str, text: str) -> list[int]:
    """Return where the word that SQLite blames stands."""
    if not (culprit := _CULPRIT.fullmatch(message)):
        return []
    blamed = (culprit[1] or culprit[2]).lower()
    lexemes = scan(text, "sqlite")
    found = {
        lexeme.start
        for lexeme in (*lexemes, *joined_names(lexemes))
        if blamed in (lexeme.folded, lexeme.folded.translate(_WITHOUT_QUOTES))
    }
    return sorted(found)
