"""The languages that have registered themselves, and the request field that names one."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Self

from cachetools import TTLCache
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from gadserve.config import Config, Database
from gadserve.errors import InvalidConstraint, LimitExceeded
from gadserve.languages.base import DDL_BYTES, Language, unreadable

# From the request's DDL or the operator's database, or from neither.
Opener = Callable[[str | None, Database | None], Awaitable[Language]]


class _Entry(NamedTuple):
    open: Opener
    has_tables: bool


_registered: dict[str, _Entry] = {}


def register(name: str, *, has_tables: bool) -> Callable[[Opener], Opener]:
    """Let requests name a language. An opener imports its libraries itself: some are slow."""

    def add(opener: Opener) -> Opener:
        _registered[name] = _Entry(opener, has_tables)
        return opener

    return add


def _list_names(schema: dict[str, Any]) -> None:
    schema["enum"] = sorted(_registered)


class LanguageSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(json_schema_extra=_list_names)
    ddl: str | None = None
    database: str | None = None

    @field_validator("name")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        if name not in _registered:
            raise ValueError(f"The languages are {', '.join(sorted(_registered))}")
        return name

    @model_validator(mode="after")
    def _one_source_of_names(self) -> Self:
        if self.ddl is not None and self.database is not None:
            raise ValueError("Give either `ddl` or `database`, not both.")
        names_tables = self.ddl is not None or self.database is not None
        if names_tables and not _registered[self.name].has_tables:
            raise ValueError(f"`ddl` and `database` go with SQL, not with {self.name.title()}.")
        return self


# Entries expire so that a migration of an operator's database reaches the mask.
_cache: TTLCache[tuple[LanguageSpec, Database | None], Language] = TTLCache(maxsize=64, ttl=60)


async def resolve(spec: LanguageSpec, config: Config) -> Language:
    database = _database(spec, config)
    if (language := _cache.get((spec, database))) is None:
        if spec.ddl is not None:
            _refuse_unreadable(spec.ddl)
        language = _cache[spec, database] = await _registered[spec.name].open(spec.ddl, database)
    return language


def _database(spec: LanguageSpec, config: Config) -> Database | None:
    if spec.database is None:
        return None
    database = config.databases.get(spec.database)
    # One message for every case, so that it does not tell which databases exist.
    if not (database and database.language and getattr(database, spec.name, None)):
        message = (
            f"The operator has opened no {spec.name} database named {spec.database!r} to "
            "`language`. Name one that has `language = true`, or send `ddl`."
        )
        raise InvalidConstraint(message, param="language")
    return database


def _refuse_unreadable(ddl: str) -> None:
    if len(ddl.encode(errors="replace")) > DDL_BYTES:
        message = f"The DDL is over {DDL_BYTES:,} bytes. Send only the tables that matter."
        raise LimitExceeded(message, param="language")
    if violation := unreadable(ddl, DDL_BYTES):
        raise InvalidConstraint(f"The DDL cannot be read. {violation.message}", param="language")
