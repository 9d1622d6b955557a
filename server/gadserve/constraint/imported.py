"""Read a grammar that XGrammar has parsed, so that the tracker follows the very same rules."""

import json
from enum import IntEnum

import xgrammar as xgr

from gadserve.constraint import expr as ex


class _Kind(IntEnum):
    BYTES, CLASS, CLASS_STAR, EMPTY, RULE, SEQUENCE, CHOICES, DISPATCH, REPEAT = range(9)
    REGEX = 12


class Untrackable(Exception):
    """The grammar counts or names tokens, which a tracker over bytes cannot follow."""


def read_rules(grammar: xgr.Grammar, prefix: str = "g") -> tuple[dict[str, ex.Expr], str]:
    """Return the rules and the name of the root."""
    dump = json.loads(grammar.serialize_json())
    data, starts = dump["grammar_expr_data"], dump["grammar_expr_indptr"]
    rules: dict[str, ex.Expr] = {}

    def fields(index: int) -> tuple[int, list[int]]:
        start = starts[index]
        return data[start], data[start + 2 : start + 2 + data[start + 1]]

    def word(index: int) -> bytes:
        return bytes(byte & 255 for byte in fields(index)[1])

    def read(index: int) -> ex.Expr:
        kind, args = fields(index)
        match kind:
            case _Kind.BYTES:
                return ex.Lit(word(index))
            case _Kind.CLASS | _Kind.CLASS_STAR:
                others = ex.complement(zip(args[1::2], args[2::2], strict=True))
                chars = ex.Chars(others if args[0] else ex.complement(others))
                return chars if kind == _Kind.CLASS else ex.Repeat(chars)
            case _Kind.EMPTY:
                return ex.EMPTY
            case _Kind.RULE:
                return ex.Ref(f"{prefix}{args[0]}")
            case _Kind.SEQUENCE:
                return ex.seq(*map(read, args))
            case _Kind.CHOICES:
                return ex.alt(*map(read, args))
            case _Kind.REPEAT:
                high = None if args[2] < 0 else args[2]
                return ex.Repeat(ex.Ref(f"{prefix}{args[0]}"), args[1], high)
            case _Kind.DISPATCH:
                *pairs, loop, excluded = args
                tags = zip(
                    map(word, pairs[::2]), (f"{prefix}{r}" for r in pairs[1::2]), strict=True
                )
                return ex.Dispatch(tuple(tags), tuple(map(word, fields(excluded)[1])), bool(loop))
            case _Kind.REGEX if not args[0]:
                parsed = xgr.Grammar.from_regex(word(index)[1:].decode())
                inner, root = read_rules(parsed, f"{prefix}{index}x")
                rules.update(inner)
                return ex.Ref(root)
        raise Untrackable

    for number, (_, body, _, _, tokens, characters, _, lazy, _) in enumerate(dump["rules"]):
        if tokens >= 0 or characters >= 0 or lazy or dump["suffix_stop_infos"]:
            raise Untrackable
        rules[f"{prefix}{number}"] = read(body)
    return rules, f"{prefix}{dump['root_rule_id']}"
