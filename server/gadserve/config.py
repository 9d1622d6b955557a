"""The operator's file of databases and lookup tables. docs/lookups.md describes it."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    HttpUrl,
    SecretStr,
    StrictBool,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gadserve.text import sql


def placeholders(query: str) -> list[str]:
    """Return the distinct names that a query binds, such as `value` and `context.tenant`."""
    return list(dict.fromkeys(each.text[1:] for each in sql.placeholders(query)))


def _from_environment(text: Any) -> Any:
    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ValueError(f"the environment variable {found[1]} is not set")
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", variable, text) if isinstance(text, str) else text


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".", path.expanduser()).absolute()


Secret = Annotated[SecretStr, BeforeValidator(_from_environment)]
Seconds = Annotated[float, Field(gt=0, le=600)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Database(_Section):
    sqlite: Annotated[Path, AfterValidator(_beside_the_file)] | None = None
    postgresql: Secret | None = None
    timeout: Seconds = 2.0
    language: StrictBool = False  # Callers may name it in `language`, and so learn its tables.

    @model_validator(mode="after")
    def _one_engine(self) -> Self:
        if (self.sqlite is None) == (self.postgresql is None):
            raise ValueError("give either `sqlite`, a path, or `postgresql`, a connection string")
        return self


class SqlLookup(_Section):
    database: str
    query: str

    @field_validator("query")
    @classmethod
    def _binds_known_names(cls, query: str) -> str:
        names = placeholders(query)
        if "value" not in names:
            raise ValueError("the query must use :value")
        for name in names:
            if name != "value" and not name.startswith(("fields.", "context.")):
                raise ValueError(f":{name} is none of :value, :fields.NAME and :context.NAME")
        return query


class HttpLookup(_Section):
    url: Annotated[HttpUrl, BeforeValidator(_from_environment), Field(repr=False)]
    headers: dict[str, Secret] = {}
    fields: frozenset[str] = frozenset()
    context: frozenset[str] = frozenset()
    timeout: Seconds = 2.0


def _kind(lookup: Any) -> str:
    has_url = isinstance(lookup, HttpLookup) or (isinstance(lookup, dict) and "url" in lookup)
    return "http" if has_url else "sql"


Lookup = Annotated[
    Annotated[SqlLookup, Tag("sql")] | Annotated[HttpLookup, Tag("http")], Discriminator(_kind)
]


class Config(_Section):
    databases: dict[str, Database] = {}
    lookups: dict[str, Lookup] = {}

    @model_validator(mode="after")
    def _databases_exist(self) -> Self:
        for name, lookup in self.lookups.items():
            if isinstance(lookup, SqlLookup) and lookup.database not in self.databases:
                raise ValueError(f"lookups.{name} needs a section [databases.{lookup.database}]")
        return self


def load_config(path: str | None) -> Config:
    if path is None:
        return Config()
    try:
        document = tomllib.loads(Path(path).read_bytes().decode("utf-8-sig"))
        return Config.model_validate(document, context=Path(path).parent)
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8"
    except tomllib.TOMLDecodeError as error:
        cause = f"it is not TOML: {error}"
    except ValidationError as error:
        cause = "; ".join(
            f"{'.'.join(map(str, each['loc'])) or 'top level'}: {each['msg']}"
            for each in error.errors()
        )
    raise ValueError(f"Bad config file {path}: {cause}")
