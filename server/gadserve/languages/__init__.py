"""SQL and Python as constraints: a grammar for the mask, and the real parser for the rest."""

import asyncio
from typing import Literal, Self

from cachetools import TTLCache
from pydantic import BaseModel, ConfigDict, model_validator

from gadserve.config import Config, Database
from gadserve.errors import InvalidConstraint, LimitExceeded
from gadserve.languages.base import DDL_BYTES, Fault, Language, unreadable
from gadserve.languages.python import Python
from gadserve.languages.sqlite import Sqlite

__all__ = ["Fault", "Language", "LanguageSpec", "resolve"]


class LanguageSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Literal["sqlite", "postgresql", "python"]
    ddl: str | None = None
    database: str | None = None

    @model_validator(mode="after")
    def _one_source_of_names(self) -> Self:
        if self.ddl is not None and self.database is not None:
            raise ValueError("Give either `ddl` or `database`, not both.")
        if self.name == "python" and (self.ddl, self.database) != (None, None):
            raise ValueError("`ddl` and `database` go with SQL, not with Python.")
        return self


# Entries expire so that a migration of an operator's database reaches the mask.
_cache: TTLCache[tuple[LanguageSpec, Database | None], Language] = TTLCache(maxsize=64, ttl=60)


async def resolve(spec: LanguageSpec, config: Config) -> Language:
    database = _database(spec, config)
    if (language := _cache.get((spec, database))) is None:
        language = _cache[spec, database] = await _build(spec, database)
    return language


def _database(spec: LanguageSpec, config: Config) -> Database | None:
    if spec.database is None:
        return None
    database = config.databases.get(spec.database)
    if database is None or getattr(database, spec.name) is None:
        message = (
            f"The operator has configured no {spec.name} database named {spec.database!r}. "
            "Name one that is configured, or send `ddl`."
        )
        raise InvalidConstraint(message, param="language")
    return database


async def _build(spec: LanguageSpec, database: Database | None) -> Language:
    if spec.ddl is not None:
        _admit(spec.ddl)
    if spec.name == "python":
        return await asyncio.to_thread(Python)
    if spec.name == "sqlite":
        return await asyncio.to_thread(Sqlite, spec.ddl, database)
    from gadserve.languages.postgresql import open_postgresql  # Its libraries are slow to import.

    return await open_postgresql(spec.ddl, database)


def _admit(ddl: str) -> None:
    if len(ddl.encode(errors="replace")) > DDL_BYTES:
        message = f"The DDL is over {DDL_BYTES:,} bytes. Send only the tables that matter."
        raise LimitExceeded(message, param="language")
    if fault := unreadable(ddl, DDL_BYTES):
        raise InvalidConstraint(f"The DDL cannot be read. {fault.message}", param="language")
