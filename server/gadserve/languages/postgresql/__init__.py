"""Read-only PostgreSQL queries."""

from gadserve.config import Database
from gadserve.languages.base import Language
from gadserve.languages.registry import register


@register("postgresql", has_tables=True)
async def _open(ddl: str | None, database: Database | None) -> Language:
    from gadserve.languages.postgresql.language import open_postgresql

    return await open_postgresql(ddl, database)
