"""Spider by execution: a query is correct if it returns the gold query's rows."""

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from loadtest.harness.client import Reply
from loadtest.harness.data import read, shuffled
from loadtest.tasks.case import Case, Verdict, embedded_code

PROMPT = "SQLite tables:\n{}\n\nReply with one SQL query and nothing else.\nQuestion: {}"
SECONDS = 2.0
MAX_ROWS = 100_000
MAX_VALUE_BYTES = 100_000
READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
SYNTAX_ERROR = re.compile("syntax error|incomplete input|unrecognized token|one statement")


def cases(root: Path, databases: Collection[str] | None = None) -> list[Case]:
    schemas = {schema["db_id"]: schema for schema in read("spider/schemas.jsonl", root)}
    found = []
    for record in shuffled(read("spider/dev.jsonl", root)):
        name = record["db_id"]
        if databases is None or name in databases:
            tables = schemas[name]["tables"].items()
            listing = "\n".join(f"{table}({', '.join(columns)})" for table, columns in tables)
            prompt = PROMPT.format(listing, record["question"])
            language = {"language": {"name": "sqlite", "ddl": schemas[name]["ddl"]}}
            score = partial(judge, root / "spider/databases" / f"{name}.sqlite", record["query"])
            found.append(Case(record["id"], prompt, 96, language, score))
    return found


def judge(database: Path, gold: str, reply: Reply) -> Verdict:
    """Valid means that it parses. A valid query can still fail to run, on an unknown column."""
    try:
        rows = execute(database, embedded_code(reply.content).strip())
    except (sqlite3.Error, ValueError) as error:
        return {"valid": not SYNTAX_ERROR.search(str(error)), "fails_to_run": True}
    wanted = execute(database, gold, seconds=30)
    ordered = re.search(r"order\s+by", gold, re.IGNORECASE)
    correct = rows == wanted if ordered else Counter(rows) == Counter(wanted)
    return {"valid": True, "correct": correct, "fails_to_run": False}


def execute(database: Path, query: str, seconds: float = SECONDS) -> list[tuple[Any, ...]]:
    """Run one query that may only read, bounded in time and in the size of its result."""
    deadline = time.monotonic() + seconds
    uri = f"{database.resolve().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.text_factory = bytes  # Some rows are not UTF-8.
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        cursor = connection.execute(query)
        if cursor.description is None:
            raise sqlite3.OperationalError("incomplete input")
        return cursor.fetchmany(MAX_ROWS)
