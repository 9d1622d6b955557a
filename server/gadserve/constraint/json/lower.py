"""Lower a JSON Schema to a grammar that lets every valid value through.

Each rule stands for a conjunction of subschemas. `$ref` and `allOf` add to the conjunction;
`anyOf`, `oneOf` and `if` split it. What is not lowered is left to the checker.
"""

import json
from collections.abc import Iterator
from typing import Any

from gadserve import limits
from gadserve.constraint import expr as ex
from gadserve.constraint.json.numbers import exact, number
from gadserve.constraint.json.patterns import FORMATS, Pattern
from gadserve.constraint.json.schema import (
    Parts,
    Schema,
    Sub,
    item_schemas,
    subschemas_at,
    types_of,
)
from gadserve.errors import LimitExceeded

_MOST_BRANCHES = 256
_INDENT = ex.Indent(limits.WHITESPACE)
# One line break at most: small models otherwise fill the whole allowance with them.
_GAP = ex.alt(ex.Repeat(ex.lit(" "), 0, 2), ex.seq(ex.literals(["\n", "\r\n"]), _INDENT))

_TIGHT = ex.Repeat(ex.lit(" "), 0, 1)
_ANY_BLANKS = ex.Repeat(ex.chars(" \t\r\n"))
_ANY_NUMBER = ex.seq(ex.chars("-0123456789"), ex.Repeat(ex.chars("+-.0123456789eE")))
_LARGE_ENUM = 200
_LONG_SEQUENCE = 32


class Lowering:
    """`closed` forbids undeclared keys in objects that declare some and do not say."""

    def __init__(
        self, schema: Schema, grammar: ex.Grammar, document: int, compact: bool, closed: bool
    ) -> None:
        self._schema, self._grammar, self._document = schema, grammar, document
        self._closed = closed
        self._gap = ex.EMPTY if compact else ex.Loosely(_GAP, _ANY_BLANKS)
        self._tight = ex.EMPTY if compact else ex.Loosely(_TIGHT, _ANY_BLANKS)
        self._comma = ex.seq(self._tight, ex.lit(","), ex.KEY, self._gap)
        self._names: dict[tuple[int, ...], str] = {}
        self._pending: list[tuple[str, list[Sub]]] = []
        self.sources: dict[str, list[Sub]] = {}  # The subschemas behind each rule.

    def run(self, *also: Sub) -> str:
        """Add the schema's rules to the grammar and return the name of its root."""
        root = self._value([self._schema.root, *also])
        while self._pending:
            name, subs = self._pending.pop()
            shapes = [shape for parts in self._branches(subs, ()) for shape in self._shapes(parts)]
            body = ex.alt(*shapes)
            self._grammar.rules[name] = ex.seq(ex.OPEN, body) if len(shapes) > 1 else body
        return root.name

    def _value(self, subs: list[Sub]) -> ex.Ref:
        unique = {id(sub): sub for sub in subs if sub is not True and sub != {}}
        if (key := tuple(unique)) not in self._names:
            name = self._names[key] = f"d{self._document}v{len(self._names)}"
            self.sources[name] = list(unique.values())
            self._pending.append((name, self.sources[name]))
        return ex.Ref(self._names[key])

    def _branches(self, subs: list[Sub], within: tuple[int, ...]) -> list[Parts]:
        """Return the conjunction as alternatives, each a list of plain subschemas."""
        branches: list[Parts] = [[]]
        for sub in subs:
            if sub is False or id(sub) in within:
                return []
            for options in self._factors(sub, (*within, id(sub))) if sub is not True else ():
                if min(len(branches), len(options)) <= 1 or (
                    len(branches) * len(options) <= _MOST_BRANCHES
                ):
                    branches = [[*old, *new] for old in branches for new in options]
        return [list({id(part): part for part in parts}.values()) for parts in branches]

    def _factors(self, sub: dict[str, Any], within: tuple[int, ...]) -> Iterator[list[Parts]]:
        if not self._schema.overridden(sub):
            yield [] if sub.get("not") in (True, {}) else [[sub]]
            yield self._branches(sub.get("allOf", []), within)
            splits = [[[option] for option in sub[k]] for k in ("anyOf", "oneOf") if k in sub]
            if "if" in sub and "else" in sub and self._schema.draft not in ("draft-04", "draft-06"):
                splits.append([[sub["if"], sub.get("then", True)], [sub["else"]]])
            for split in splits:
                yield [parts for option in split for parts in self._branches(option, within)]
        yield self._branches(self._schema.targets(sub), within)

    def _shapes(self, parts: Parts) -> Iterator[ex.Expr]:
        if (values := self._constants(parts)) is not None:
            yield from self._literals(values)
            return
        types = types_of(parts)
        if "null" in types:
            yield from self._literals([None])
        if "boolean" in types:
            yield from self._literals([True, False])
        if "integer" in types:
            digits = max(map(self._schema.digits, parts), default=limits.DIGITS)
            numbers = number(parts, "number" not in types, digits, self._grammar.rules)
            yield ex.Loosely(numbers, _ANY_NUMBER)
        if "string" in types:
            yield ex.seq(self._string(parts), ex.KEY)
        if "array" in types:
            yield self._array(parts)
        if "object" in types:
            yield self._object(parts)

    def _constants(self, parts: Parts) -> list[Any] | None:
        for part in parts:
            values = [part["const"]] if "const" in part else part.get("enum")
            if values is not None:
                self._limit(part, "enum", len(values), limits.ENUM_VALUES)
                return [v for v in values if all(self._schema.accepts(p, v) for p in parts)]
        return None

    def _literals(self, values: list[Any]) -> Iterator[ex.Expr]:
        numbers = [v for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
        words = [v for v in values if v is None or isinstance(v, str | bool)]
        scalars = ex.alt(
            ex.literals(text for value in numbers for text in _spellings(value)),
            ex.seq(ex.literals(t for w in words for t in _spellings(w)), ex.KEY)
            if words
            else ex.NOTHING,
        )
        if len(values) > _LARGE_ENUM and all(isinstance(value, str) for value in values):
            scalars = ex.Loosely(scalars, ex.ANY_TEXT)
        if numbers or words:
            yield ex.seq(ex.OPEN, scalars) if None in words and len(values) > 1 else scalars
        for value in values:
            if isinstance(value, list):
                yield self._enclosed("[]", [ex.alt(*self._literals([item])) for item in value])
            elif isinstance(value, dict):
                pairs = ((_key(k), ex.alt(*self._literals([v]))) for k, v in value.items())
                yield self._enclosed("{}", [self._member(*pair) for pair in pairs])

    def _enclosed(self, brackets: str, entries: list[ex.Expr]) -> ex.Expr:
        """Write exactly these entries, in order."""
        joined = [part for entry in entries for part in (self._comma, entry)][1:]
        return self._bracketed(brackets, ex.seq(*joined, self._gap) if entries else ex.EMPTY)

    def _bracketed(self, brackets: str, inside: ex.Expr) -> ex.Expr:
        return ex.seq(ex.KEY, ex.lit(brackets[0]), self._gap, inside, ex.lit(brackets[1]), ex.KEY)

    def _member(self, key: ex.Expr, value: ex.Expr) -> ex.Expr:
        return ex.seq(key, self._tight, ex.lit(":"), ex.VALUE, self._gap, value)

    def _count(self, parts: Parts, noun: str) -> tuple[int, int | None]:
        for part in parts:
            self._limit(part, "min" + noun, part.get("min" + noun, 0), limits.MINIMUM_COUNT)
        low = max((int(part.get("min" + noun, 0)) for part in parts), default=0)
        return low, min((int(p["max" + noun]) for p in parts if "max" + noun in p), default=None)

    def _limit(self, part: dict[str, Any], keyword: str, size: int, most: int) -> None:
        if size > most:
            where = self._schema.pointer(part)
            raise LimitExceeded(f"{keyword} at #{where} is past the limit of {most}. Lower it.")

    def _text(self, body: ex.Expr, slot: ex.Slot) -> ex.Text:
        self._grammar.slots.append(slot)
        return ex.Text(body, len(self._grammar.slots) - 1, slot.free)

    def _string(self, parts: Parts) -> ex.Expr:
        low, high = self._count(parts, "Length")
        if high is not None and low > high:
            return ex.NOTHING
        sources = [part["pattern"] for part in parts if "pattern" in part]
        sources += [f"^({FORMATS[p['format']]})$" for p in parts if p.get("format") in FORMATS]
        body = next(filter(None, (Pattern(source).body for source in sources)), None)
        sites = tuple(site(self._document, self._schema, p) for p in parts if "x-check" in p)
        slot = ex.Slot(body is None, low if body else 0, high, sites)
        return self._text(body or ex.Repeat(ex.CHARACTER, low), slot)

    def _array(self, parts: Parts) -> ex.Expr:
        low, high = self._count(parts, "Items")
        if high is not None and low > high:
            return ex.NOTHING
        layouts = [item_schemas(part) for part in parts]
        fixed = max((len(first) for first, _ in layouts), default=0)
        rest = [rest for _, rest in layouts]
        if not fixed and any(part.get("uniqueItems") for part in parts):
            options = [self._constants(branch) for branch in self._branches(rest, ())]
            if len(options) == 1 and options[0] is not None:
                once = (ex.seq(ex.VALUE, *self._literals([value])) for value in options[0])
                members = ex.Members((), tuple(once), None, self._comma, self._gap, low, high)
                return self._bracketed("[]", members)

        def item(index: int) -> ex.Expr:
            subs = [first[index] if index < len(first) else more for first, more in layouts]
            entry = ex.seq(ex.VALUE, self._value(subs), *[ex.OPEN] * (low != high))
            return ex.seq(self._comma, entry) if index else ex.seq(*[ex.OPEN] * (not low), entry)

        head = max(fixed, 1) if high is None else min(max(fixed, 1), high)
        more = ex.Repeat(item(head), max(low - head, 0), high and high - head)
        items = ex.seq(more, self._gap) if head else ex.EMPTY
        for index in reversed(range(head)):
            shorter = (self._gap if index else ex.EMPTY) if index >= low else ex.NOTHING
            items = ex.alt(ex.seq(item(index), items), shorter)
        return self._bracketed("[]", items)

    def _object(self, parts: Parts) -> ex.Expr:
        low, high = self._count(parts, "Properties")
        needed = dict.fromkeys(name for part in parts for name in part.get("required", ()))
        names = (
            dict.fromkeys(name for part in parts for name in part.get("properties", ())) | needed
        )
        entries = {
            name: self._member(
                _key(name), self._value([s for p in parts for s in subschemas_at(p, name)])
            )
            for name in names
        }
        required = [entry for name, entry in entries.items() if name in needed]
        optional = tuple(entry for name, entry in entries.items() if name not in needed)
        extra = self._extra(parts, tuple(names))
        members = ex.Members(tuple(required), optional, extra, self._comma, self._gap, low, high)
        any_keys = self._bracketed("{}", members)
        if optional or extra or low or high is not None:
            return any_keys
        in_order = self._enclosed("{}", required)
        # XGrammar's compile time grows with the square of a sequence's length.
        return ex.Loosely(in_order, any_keys) if len(required) > _LONG_SEQUENCE else in_order

    def _extra(self, parts: Parts, names: tuple[str, ...]) -> ex.Expr | None:
        """Return the grammar of an entry whose key is not declared."""
        said = ("additionalProperties", "patternProperties")
        silent = not any(keyword in part for part in parts for keyword in said)
        if self._closed and silent and any("properties" in part for part in parts):
            return None
        everywhere = [p.get(said[0], True) for p in parts if said[1] not in p]
        kinds: list[tuple[ex.Expr | None, list[Sub]]] = [
            (Pattern(source).body, [sub, *everywhere])
            for part in parts
            for source, sub in part.get(said[1], {}).items()
        ]
        kinds.append((None, [part.get(said[0], True) for part in parts]))
        naming = [p["propertyNames"] for p in parts if isinstance(p.get("propertyNames"), dict)]
        shape = next((Pattern(sub["pattern"]).body for sub in naming if "pattern" in sub), None)
        if listed := next((sub["enum"] for sub in naming if "enum" in sub), None):
            spelt = (
                _spellings(k)[0][1:-1] for k in listed if isinstance(k, str) and k not in names
            )
            shape = ex.literals(spelt)
        entries = []
        for body, subs in kinds:
            if not any(sub is False for sub in subs):
                key = self._text(
                    body or shape or ex.Other(names), ex.Slot(not (body or shape), key=True)
                )
                entries.append(self._member(key, self._value(subs)))
        return ex.alt(*entries) if entries else None


def site(document: int, schema: Schema, sub: Sub) -> str:
    """Name a subschema, so that a request can attach its `context` to the grammar's strings."""
    return f"{document}#{schema.pointer(sub)}"


def _key(name: str) -> ex.Expr:
    return ex.literals(_spellings(name))


def _spellings(value: Any) -> list[str]:
    if isinstance(value, float):
        return [repr(value), f"{exact(value).normalize():f}"]
    return [json.dumps(value, ensure_ascii=False), json.dumps(value)]
