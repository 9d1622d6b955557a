"""In-memory SQLite databases in which a caller's text can reach no file and cannot run on."""

import sqlite3
import time
from contextlib import closing

from gadserve.errors import InvalidConstraint, LimitExceeded

_SECONDS = 2.0
_HEAP_BYTES = 256 << 20
_PAGES = 8_192  # Of 512 bytes.

_READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_WRITES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_DEFINITIONS = {
    sqlite3.SQLITE_CREATE_TABLE,
    sqlite3.SQLITE_CREATE_VIEW,
    sqlite3.SQLITE_CREATE_INDEX,
    sqlite3.SQLITE_CREATE_TRIGGER,
    sqlite3.SQLITE_ALTER_TABLE,
    sqlite3.SQLITE_DROP_TABLE,
    sqlite3.SQLITE_DROP_VIEW,
    sqlite3.SQLITE_DROP_INDEX,
    sqlite3.SQLITE_DROP_TRIGGER,
    sqlite3.SQLITE_REINDEX,
}
_FORBIDDEN_FUNCTIONS = {"load_extension", "fts3_tokenizer"}


def scratch(image: bytes | None) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    # Nested CTEs and views grow exponentially while being prepared, where SQLite before 3.41
    # calls no progress handler. Only this limit, which is for the whole process, stops them.
    connection.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 400_000)
    if image is not None:
        connection.deserialize(image)
    deadline = time.monotonic() + _SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1_000)
    return connection


def build_image(ddl: str) -> bytes:
    """Return the bytes of a database that has the DDL's tables and no rows."""
    with closing(scratch(None)) as connection:
        connection.executescript(
            f"PRAGMA page_size = 512; PRAGMA max_page_count = {_PAGES}; PRAGMA user_version = 1"
        )
        connection.set_authorizer(_authorize_definition)
        try:
            connection.executescript(ddl)
        except (sqlite3.Error, MemoryError) as error:
            raise _refusal(error) from None
        connection.set_authorizer(None)
        return connection.serialize()


def guard_queries(connection: sqlite3.Connection) -> None:
    connection.set_authorizer(_authorize_query)


def _refusal(error: Exception) -> Exception:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_NOMEM)
    if code == sqlite3.SQLITE_ERROR:
        return InvalidConstraint(f"SQLite rejects the DDL: {error}", param="language")
    if code == sqlite3.SQLITE_AUTH:
        message = "The DDL may define only ordinary tables, views, indexes and triggers."
        return InvalidConstraint(message, param="language")
    message = "The DDL takes too much time or memory. Send plain CREATE TABLE statements."
    return LimitExceeded(message, param="language")


def _authorize_definition(action: int, first: str | None, second: str | None, *_: object) -> int:
    # A dump holds pragmas, transactions and rows. Skipping them lets it serve as DDL.
    if action in (sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_TRANSACTION):
        return sqlite3.SQLITE_IGNORE
    if action == sqlite3.SQLITE_INSERT and first != "sqlite_master":
        return sqlite3.SQLITE_IGNORE
    if action in _DEFINITIONS | _WRITES:
        return sqlite3.SQLITE_OK
    return _authorize_query(action, first, second)


def _authorize_query(action: int, first: str | None, second: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_FUNCTION and second in _FORBIDDEN_FUNCTIONS:
        return sqlite3.SQLITE_DENY
    # SQLite asks for these itself on first meeting a virtual table, such as json_each.
    internal = (action, first) in {
        (sqlite3.SQLITE_UPDATE, "sqlite_master"),
        (sqlite3.SQLITE_PRAGMA, "data_version"),
        (sqlite3.SQLITE_PRAGMA, "page_size"),
    }
    return sqlite3.SQLITE_OK if internal or action in _READS else sqlite3.SQLITE_DENY
