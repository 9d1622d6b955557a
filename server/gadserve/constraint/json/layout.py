"""How JSON is written: its white space, its punctuation and its constants."""

import json
from collections.abc import Iterator
from typing import Any

from gadserve import limits
from gadserve.constraint import expr as ex
from gadserve.constraint.json.numbers import exact

_INDENT = ex.Indent(limits.WHITESPACE)
# One line break at most: small models otherwise fill the whole allowance with them.
_GAP = ex.alt(ex.Repeat(ex.lit(" "), 0, 2), ex.seq(ex.literals(["\n", "\r\n"]), _INDENT))
_TIGHT = ex.Repeat(ex.lit(" "), 0, 1)
_ANY_BLANKS = ex.Repeat(ex.chars(" \t\r\n"))
_LARGE_ENUM = 200


class Layout:
    def __init__(self, compact: bool) -> None:
        self.gap = ex.EMPTY if compact else ex.Loosely(_GAP, _ANY_BLANKS)
        self._tight = ex.EMPTY if compact else ex.Loosely(_TIGHT, _ANY_BLANKS)
        self.comma = ex.seq(self._tight, ex.lit(","), ex.KEY, self.gap)

    def literals(self, values: list[Any], slot: int | None = None) -> Iterator[ex.Expr]:
        """With a `slot`, the rules on strings can tell when one of these is being written."""
        numbers = [v for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
        others = [v for v in values if v is None or isinstance(v, str | bool)]
        scalars = ex.alt(
            ex.literals(text for value in numbers for text in spellings(value)),
            ex.seq(words(others, slot), ex.KEY) if others else ex.NOTHING,
        )
        if len(values) > _LARGE_ENUM and all(isinstance(value, str) for value in values):
            scalars = ex.Loosely(scalars, ex.ANY_TEXT)
        if numbers or others:
            yield ex.seq(ex.OPEN, scalars) if None in others and len(values) > 1 else scalars
        for value in values:
            if isinstance(value, list):
                yield self.enclosed("[]", [ex.alt(*self.literals([item], slot)) for item in value])
            elif isinstance(value, dict):
                pairs = ((key_of(k), ex.alt(*self.literals([v], slot))) for k, v in value.items())
                yield self.enclosed("{}", [self.member(*pair) for pair in pairs])

    def enclosed(self, brackets: str, entries: list[ex.Expr]) -> ex.Expr:
        """Write exactly these entries, in order."""
        joined = [part for entry in entries for part in (self.comma, entry)][1:]
        return self.bracketed(brackets, ex.seq(*joined, self.gap) if entries else ex.EMPTY)

    def bracketed(self, brackets: str, inside: ex.Expr) -> ex.Expr:
        return ex.seq(ex.KEY, ex.lit(brackets[0]), self.gap, inside, ex.lit(brackets[1]), ex.KEY)

    def member(self, key: ex.Expr, value: ex.Expr) -> ex.Expr:
        return ex.seq(key, self._tight, ex.lit(":"), ex.VALUE, self.gap, value)


def words(values: list[Any], slot: int | None) -> ex.Expr:
    texts = [text for value in values for text in spellings(value)]
    bodies = [text[1:-1] for text in texts if text.startswith('"')]
    if slot is None or not bodies:
        return ex.literals(texts)
    others = ex.literals(text for text in texts if not text.startswith('"'))
    return ex.alt(ex.Text(ex.literals(bodies), slot, free=False), others)


def key_of(name: str) -> ex.Expr:
    return ex.literals(spellings(name))


def spellings(value: Any) -> list[str]:
    if isinstance(value, float):
        return [repr(value), f"{exact(value).normalize():f}"]
    return [json.dumps(value, ensure_ascii=False), json.dumps(value)]
