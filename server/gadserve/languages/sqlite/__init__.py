"""Read-only SQLite queries."""

import asyncio

from gadserve.config import Database
from gadserve.languages.base import Language
from gadserve.languages.registry import register


@register("sqlite", has_tables=True)
async def _open(ddl: str | None, database: Database | None) -> Language:
    from gadserve.languages.sqlite.language import Sqlite

    return await asyncio.to_thread(Sqlite, ddl, database)
