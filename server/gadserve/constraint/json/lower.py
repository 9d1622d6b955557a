"""Lower a JSON Schema to a grammar that lets every valid value through.

Each rule stands for a conjunction of subschemas. What is not lowered is reported for the checker.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gadserve import limits
from gadserve.constraint import expr as ex
from gadserve.constraint.json.branches import Branches
from gadserve.constraint.json.closing import Closing, item_hints, union_tags
from gadserve.constraint.json.grammars import grammar_body
from gadserve.constraint.json.kinds import options_of, types_of
from gadserve.constraint.json.layout import Layout, key_of
from gadserve.constraint.json.looseness import Loose, Looseness
from gadserve.constraint.json.numbers import ANY_NUMBER, number
from gadserve.constraint.json.schema import Parts, Schema, Sub, item_schemas, subschemas_at
from gadserve.constraint.json.stated import stated_shapes
from gadserve.constraint.json.strings import extra_keys, listed_keys, string_body
from gadserve.errors import LimitExceeded

_LONG_SEQUENCE = 32

_BEYOND_ANY_ANSWER = 2**31 - 1


class Lowering:
    """`closed` forbids undeclared keys in objects that declare some and do not say."""

    def __init__(
        self,
        schema: Schema,
        grammar: ex.Grammar,
        document: int,
        compact: bool,
        closed: bool,
        stated: Mapping[str, Sequence[str]] = {},
    ) -> None:
        self._stated = stated
        self._schema, self._grammar, self._document = schema, grammar, document
        self._layout, self._branches = Layout(compact), Branches(schema)
        self._closing = Closing(schema, self._branches) if closed else None
        self._loose = Looseness(schema)
        self._names: dict[tuple[tuple[int, ...], frozenset[int]], str] = {}
        self._rules: list[tuple[str, list[Sub]]] = []
        self._beside_rules: set[int] = set()
        self.sources: dict[str, list[Sub]] = {}  # The subschemas behind each rule.

    def run(self, *also: Sub) -> str:
        """Add the schema's rules to the grammar and return the name of its root."""
        first_slot = len(self._grammar.slots)
        root = self._value([self._schema.root, *also], [])
        self._lower_rules()
        # Only now is it known which listed strings need a slot to be told from their rivals.
        self._beside_rules = self._loose.beside_rules()
        if self._beside_rules:
            del self._grammar.slots[first_slot:]
            self._lower_rules()
        return root.name

    def _lower_rules(self) -> None:
        for name, inherited in self._rules:  # The list grows while it is read.
            branches = self._branches.of(self.sources[name])
            self._loose.alternatives(branches)
            shapes = [shape for parts in branches for shape in self._shapes(parts, inherited)]
            body = ex.alt(*shapes)
            self._grammar.rules[name] = ex.seq(ex.OPEN, body) if len(shapes) > 1 else body

    def loose(self) -> Loose:
        """Return what `run` left to the checker."""
        return self._loose.report(self._branches.skipped)

    def _value(self, subs: list[Sub], maybe: list[Sub]) -> ex.Ref:
        """`maybe` holds subschemas that apply only sometimes. Their keys count as declared."""
        unique = {id(sub): sub for sub in subs if sub is not True and sub != {}}
        maybe = [sub for sub in maybe if isinstance(sub, dict) and id(sub) not in unique]
        if (key := (tuple(unique), frozenset(map(id, maybe)))) not in self._names:
            name = self._names[key] = f"d{self._document}v{len(self._names)}"
            self.sources[name] = list(unique.values())
            self._rules.append((name, maybe))
        return ex.Ref(self._names[key])

    def _shapes(self, parts: Parts, inherited: list[Sub]) -> Iterator[ex.Expr]:
        if (values := self._constants(parts)) is not None:
            yield from self._layout.literals(values, self._listed_slot(parts))
            return
        self._loose.leave_unlowered(parts)
        types = types_of(parts)
        conditional = self._closing.conditional(parts, inherited) if self._closing else []
        if "null" in types:
            yield from self._layout.literals([None])
        if "boolean" in types:
            yield from self._layout.literals([True, False])
        if printed := self._printed(parts):
            yield from printed
            return
        if "integer" in types:
            digits = max(map(self._schema.digits, parts), default=limits.DIGITS)
            numbers = number(parts, "number" not in types, digits, self._grammar.rules)
            yield ex.Loosely(numbers, ANY_NUMBER)
        if "string" in types:
            yield ex.seq(self._string(parts), ex.KEY)
        if "array" in types:
            yield self._array(parts, conditional)
        if "object" in types:
            yield self._object(parts, conditional)

    def _printed(self, parts: Parts) -> list[ex.Expr]:
        """Where a source prints nothing that fits, the model writes freely and the check fails."""
        for part in parts if self._stated else ():
            if values := self._stated.get(site(self._document, self._schema, part)):
                return stated_shapes(self._schema, parts, values, self._listed_slot(parts))
        return []

    def _constants(self, parts: Parts) -> list[Any] | None:
        for part in parts:
            if (values := options_of(part)) is not None:
                self._limit(part, "enum", len(values), limits.ENUM_VALUES)
                return [v for v in values if all(self._schema.accepts(p, v) for p in parts)]
        return None

    def _count(self, parts: Parts, noun: str) -> tuple[int, int | None]:
        for part in parts:
            self._limit(part, "min" + noun, part.get("min" + noun, 0), limits.MINIMUM_COUNT)
        low = max((int(part.get("min" + noun, 0)) for part in parts), default=0)
        high = min((int(p["max" + noun]) for p in parts if "max" + noun in p), default=None)
        return low, None if high is None else min(high, _BEYOND_ANY_ANSWER)

    def _limit(self, part: dict[str, Any], keyword: str, size: int, most: int) -> None:
        if size > most:
            where = self._schema.pointer(part)
            raise LimitExceeded(f"{keyword} at #{where} is past the limit of {most}. Lower it.")

    def _text(self, body: ex.Expr, slot: ex.Slot) -> ex.Text:
        return ex.Text(body, self._number(slot), slot.free)

    def _listed_slot(self, parts: Parts) -> int | None:
        """A listed string that had no slot would be held to the rules of the string beside it."""
        needed = any(id(part) in self._beside_rules for part in parts)
        return self._number(ex.Slot(free=False)) if needed else None

    def _number(self, slot: ex.Slot) -> int:
        self._grammar.slots.append(slot)
        return len(self._grammar.slots) - 1

    def _string(self, parts: Parts) -> ex.Expr:
        low, high = self._count(parts, "Length")
        if high is not None and low > high:
            return ex.NOTHING
        body = string_body(parts, self._loose) or grammar_body(parts, self._grammar.rules)
        sites = tuple(site(self._document, self._schema, p) for p in parts if "x-check" in p)
        slot = ex.Slot(body is None, low if body else 0, high, sites)
        return self._text(body or ex.Repeat(ex.CHARACTER, low), slot)

    def _array(self, parts: Parts, conditional: Parts) -> ex.Expr:
        layout, (low, high) = self._layout, self._count(parts, "Items")
        if high is not None and low > high:
            return ex.NOTHING
        if self._schema.draft != "2020-12":  # There `items` also holds for the prefix.
            self._loose.leave([part for part in parts if "prefixItems" in part], "items")
        fixed = max((len(item_schemas(part)[0]) for part in parts), default=0)
        if unique := [part for part in parts if part.get("uniqueItems")]:
            options = None if fixed else self._item_options(parts)
            if options is None or not _all_differ(options):
                self._loose.leave(unique, "uniqueItems")
            if options is not None:
                slot = self._listed_slot(parts)
                once = tuple(ex.seq(ex.VALUE, *layout.literals([value], slot)) for value in options)
                members = ex.Members((), once, None, layout.comma, layout.gap, low, high)
                return layout.bracketed("[]", members)
        maybe = item_hints(parts, conditional) if self._closing else []

        def item(index: int) -> ex.Expr:
            value = self._value(_below(parts, index), maybe)
            entry = ex.seq(ex.VALUE, value, *[ex.OPEN] * (low != high))
            return ex.seq(layout.comma, entry) if index else ex.seq(*[ex.OPEN] * (not low), entry)

        head = max(fixed, 1) if high is None else min(max(fixed, 1), high)
        more = ex.Repeat(item(head), max(low - head, 0), high and high - head)
        items = ex.seq(more, layout.gap) if head else ex.EMPTY
        for index in reversed(range(head)):
            end_here = layout.gap if index else ex.EMPTY
            items = ex.alt(ex.seq(item(index), items), end_here if index >= low else ex.NOTHING)
        return layout.bracketed("[]", items)

    def _item_options(self, parts: Parts) -> list[Any] | None:
        branches = self._branches.of(_below(parts, 0))
        return self._constants(branches[0]) if len(branches) == 1 else None

    def _object(self, parts: Parts, conditional: Parts) -> ex.Expr:
        layout, (low, high) = self._layout, self._count(parts, "Properties")
        further = self._closing.further_keys(parts, conditional) if self._closing else None
        needed = dict.fromkeys(name for part in parts for name in part.get("required", ()))
        needed |= dict.fromkeys(union_tags(parts) if self._closing else ())
        names = dict.fromkeys(name for part in parts for name in part.get("properties", ()))
        listed = listed_keys(self._schema, parts)
        names |= needed | dict.fromkeys(listed or ())

        def entry(name: str, options: list[Sub]) -> ex.Expr:
            own, maybe = _below(parts, name), _below(conditional, name)
            values = (self._value([*own, option], maybe) for option in options)
            return layout.member(key_of(name), ex.alt(*values))

        entries = {name: entry(name, [True]) for name in names}
        entries |= {name: entry(name, options) for name, options in (further or {}).items()}
        required = tuple(each for name, each in entries.items() if name in needed)
        optional = tuple(each for name, each in entries.items() if name not in needed)
        extra = self._extra(parts, tuple(names)) if further is None and listed is None else None
        members = ex.Members(required, optional, extra, layout.comma, layout.gap, low, high)
        any_keys = layout.bracketed("{}", members)
        if optional or extra or low or high is not None:
            return any_keys
        in_order = layout.enclosed("{}", list(required))
        # XGrammar's compile time grows with the square of a sequence's length.
        return ex.Loosely(in_order, any_keys) if len(required) > _LONG_SEQUENCE else in_order

    def _extra(self, parts: Parts, names: tuple[str, ...]) -> ex.Expr | None:
        """Return the grammar of an entry whose key is not declared."""
        entries = []
        for body, subs in extra_keys(self._schema, parts, names, self._loose):
            key = self._text(body or ex.Other(names), ex.Slot(not body, key=True))
            entries.append(self._layout.member(key, self._value(subs, [])))
        return ex.alt(*entries) if entries else None


def _all_differ(options: list[Any]) -> bool:
    scalars = {option for option in options if not isinstance(option, list | dict)}
    return len(scalars) == len(options)


def _below(parts: Parts, key: str | int) -> list[Sub]:
    return [sub for part in parts for sub in subschemas_at(part, key)]


def site(document: int, schema: Schema, sub: Sub) -> str:
    """Name a subschema, so that a request can attach its `context` to the grammar's strings."""
    return f"{document}#{schema.pointer(sub)}"
