"""A Lark grammar or a regular expression as the body of a JSON string: a custom tool's input."""

import json
from typing import Any, Literal, Self

import msgspec
import xgrammar as xgr
from msgspec.structs import replace

from gadserve.constraint import expr as ex
from gadserve.constraint.imported import Untrackable, read_rules
from gadserve.constraint.json.patterns import encoded
from gadserve.errors import InvalidConstraint

KEYWORD = "x-grammar"


class StringGrammar(msgspec.Struct, frozen=True):
    syntax: Literal["lark", "regex"]
    definition: str

    @classmethod
    def read(cls, given: Any) -> Self:
        try:
            return msgspec.convert(given, cls)
        except msgspec.ValidationError as fault:
            raise InvalidConstraint(f"{KEYWORD} is malformed: {fault}.") from None

    def lower(self, rules: dict[str, ex.Expr]) -> ex.Expr | None:
        """Add to `rules` and return the string's body, or None if only the checker can follow."""
        parse = xgr.Grammar.from_lark if self.syntax == "lark" else xgr.Grammar.from_regex
        try:
            own, root = read_rules(parse(self.definition), prefix=f"s{len(rules)}g")
            rules |= {name: _escaped(rule) for name, rule in own.items()}
        except (Untrackable, UnicodeDecodeError):
            return None
        return ex.Ref(root)


def grammar_body(parts: list[dict[str, Any]], rules: dict[str, ex.Expr]) -> ex.Expr | None:
    given = next((part[KEYWORD] for part in parts if KEYWORD in part), None)
    return None if given is None else StringGrammar.read(given).lower(rules)


def _escaped(node: ex.Expr) -> ex.Expr:
    """Match the same texts as JSON writes them."""
    match node:
        case ex.Lit(data):
            return ex.lit(json.dumps(data.decode(), ensure_ascii=False)[1:-1])
        case ex.Chars(ranges):
            return encoded(ranges)
        case ex.Seq(items) | ex.Alt(items):
            return replace(node, items=tuple(map(_escaped, items)))
        case ex.Repeat(item):
            return replace(node, item=_escaped(item))
        case ex.Ref():
            return node
    raise Untrackable
