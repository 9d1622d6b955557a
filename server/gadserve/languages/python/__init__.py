"""Python programs."""

import asyncio

from gadserve.config import Database
from gadserve.languages.base import Language
from gadserve.languages.registry import register


@register("python", has_tables=False)
async def _open(ddl: str | None, database: Database | None) -> Language:
    from gadserve.languages.python.language import Python

    return await asyncio.to_thread(Python)
