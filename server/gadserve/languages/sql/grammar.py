"""The grammar of a SQL dialect, with the names of a catalogue in it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property

from gadserve.languages import notation
from gadserve.languages.base import MASKED_NAME_CHARACTERS
from gadserve.languages.shortcuts import Rules
from gadserve.languages.sql.scopes import stray_name
from gadserve.text.sql import Dialect

ANY_COLUMN = "*"  # Stands among a table's columns when they cannot all be known.

_QUOTES = {"sqlite": {'"': '"', "'": "'", "`": "`", "[": "]"}, "postgresql": {'"': '"'}}
_BARE = {
    "sqlite": re.compile(r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*"),
    "postgresql": re.compile(r"[a-z_\x80-\U0010ffff][a-z0-9_$\x80-\U0010ffff]*"),
}


@dataclass(frozen=True)
class Names:
    schemas: Collection[str]
    tables: Collection[str]
    columns: Collection[str]
    virtual: bool = False  # A table may take arguments, as SQLite's full-text tables do.

    def stray(self, text: str, dialect: Dialect) -> int | None:
        return None if ANY_COLUMN in self.words else stray_name(text, dialect, self.words)

    @cached_property
    def words(self) -> set[str]:
        """The tables and columns, in lower case."""
        return {name.lower() for name in (*self.tables, *self.columns)}


def sql_grammar(dialect: Dialect, names: Names | None) -> str:
    if names is None:
        return _nameless(dialect)
    rules = notation.read("sql", dialect, "sql-names", any_case=True)
    rules |= _name_rules("schema", names.schemas, dialect)
    rules |= _name_rules("table", names.tables, dialect)
    rules |= _name_rules("column", names.columns, dialect)
    if names.virtual:
        rules["known-table-function"] += " | table-word"
    return notation.write(rules)


@cache
def _nameless(dialect: Dialect) -> str:
    return notation.write(notation.read("sql", dialect, any_case=True))


def _name_rules(kind: str, names: Collection[str], dialect: Dialect) -> Rules:
    word, quoted = f"{kind}-word", f"{kind}-quoted"
    if ANY_COLUMN in names or sum(map(len, names)) > MASKED_NAME_CHARACTERS:
        return {word: "any-word", quoted: "quoted-name"}
    bare = {name for name in names if _BARE[dialect].fullmatch(name)}
    options = []
    for left, right in _QUOTES[dialect].items():
        inside = [name.replace(right, right * 2) for name in sorted(set(names) - bare)]
        options += [notation.spell(left + name + right) for name in inside]
        if bare:
            options.append(f"{notation.spell(left)} {word} {notation.spell(right)}")
    # XGrammar copies a rule into each of its users unless it refers to another rule.
    words = f"{notation.one_of(bare)} | {word}-again" if bare else "bare-name"
    return {
        word: words,
        f"{word}-again": notation.spell(min(bare, default="")),
        quoted: " | ".join(options),
    }
