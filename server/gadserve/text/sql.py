"""Split SQL into lexemes with sqlglot's scanner. No parser reads an unfinished query; this does."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

from sqlglot.dialects.dialect import Dialect as SqlglotDialect
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

Dialect = Literal["sqlite", "postgresql"]

_SQLGLOT_NAMES: dict[Dialect, str] = {"sqlite": "sqlite", "postgresql": "postgres"}


class Kind(Enum):
    WORD = auto()  # A keyword, or a name without quotation marks.
    QUOTED_NAME = auto()
    STRING = auto()
    NUMBER = auto()
    SIGN = auto()


class Lexeme(NamedTuple):
    kind: Kind
    text: str  # As it is written, quotation marks included.
    start: int
    end: int

    @property
    def folded(self) -> str:
        return self.text.lower()


def scan(text: str, dialect: Dialect) -> list[Lexeme]:
    """Comments are left out, and so is a string or a quoted name that the text ends within."""
    tokenizer = _tokenizer(dialect)(_SQLGLOT_NAMES[dialect])
    try:
        tokens = tokenizer.tokenize(text)
    except TokenError:
        tokens = tokenizer.tokens
    return [Lexeme(_kind(t), text[t.start : t.end + 1], t.start, t.end + 1) for t in tokens]


def joined_names(lexemes: list[Lexeme]) -> list[Lexeme]:
    """Make one lexeme of each name that has dots in it, such as `t.id`."""
    joined: list[Lexeme] = []
    for lexeme in lexemes:
        last = joined[-1] if joined else None
        if last and last.end == lexeme.start and _is_name_part(last) and _is_name_part(lexeme):
            joined[-1] = Lexeme(Kind.WORD, last.text + lexeme.text, last.start, lexeme.end)
        else:
            joined.append(lexeme)
    return joined


def placeholders(query: str) -> Iterator[Lexeme]:
    """Yield each `:name` and `:name.part`, with its colon."""
    lexemes = joined_names(scan(query, "postgresql"))
    for colon, name in pairwise(lexemes):
        if colon.text == ":" and colon.end == name.start and name.text[0].isidentifier():
            yield Lexeme(Kind.WORD, colon.text + name.text, colon.start, name.end)


def _is_name_part(lexeme: Lexeme) -> bool:
    return lexeme.kind is not Kind.SIGN or lexeme.text == "."


@cache
def _tokenizer(dialect: Dialect) -> type[Tokenizer]:
    """Without its keywords, so that `ORDER BY` is two words like any others."""
    stock = SqlglotDialect.get_or_raise(_SQLGLOT_NAMES[dialect]).tokenizer_class
    signs = {text: kind for text, kind in stock.KEYWORDS.items() if not text[0].isalpha()}
    return type("WordTokenizer", (stock,), {"KEYWORDS": signs})


def _kind(token: Token) -> Kind:
    if token.token_type.name.endswith("STRING"):
        return Kind.STRING
    kinds = {
        TokenType.VAR: Kind.WORD,
        TokenType.IDENTIFIER: Kind.QUOTED_NAME,
        TokenType.NUMBER: Kind.NUMBER,
    }
    return kinds.get(token.token_type, Kind.SIGN)
