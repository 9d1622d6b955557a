"""What the value at some place of a document can be. A shape errs only by allowing too much."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gadserve.constraint.json.branches import Branches
from gadserve.constraint.json.closing import Closing, declared
from gadserve.constraint.json.kinds import kinds_of
from gadserve.constraint.json.schema import Parts, Schema, Sub, item_schemas, subschemas_at

_MOST_ALTERNATIVES = 1_000
_MOST_DESCENDANTS = 2_000
_BRING_KEYS = ("enum", "const", "contains", "dependentRequired", "dependencies")


@dataclass(frozen=True)
class Shape:
    schema: Schema
    closed: bool  # An object that declares keys and is silent on others has no others.
    alternatives: list[Parts] = field(compare=False)
    key: frozenset[tuple[int, ...]] = frozenset()

    @classmethod
    def of(cls, schema: Schema, closed: bool) -> Shape:
        return cls(schema, closed, [])._having(Branches(schema).of([schema.root]))

    @property
    def kinds(self) -> set[str]:
        return {kind for parts in self.alternatives for kind in kinds_of(parts)}

    @property
    def parts(self) -> Parts:
        return [part for parts in self.alternatives for part in parts]

    def only(self, kind: str) -> Shape:
        return self._having(parts for parts in self.alternatives if kind in kinds_of(parts))

    def union(self, others: Iterable[Shape]) -> Shape:
        every = [self, *others]
        joined = self._having(parts for shape in every for parts in shape.alternatives)
        return replace(joined, closed=all(shape.closed for shape in every))

    def nothing(self) -> Shape:
        return self._having([])

    def at(self, key: str | int) -> Shape:
        def below(parts: Parts, shut: bool) -> list[list[Sub]]:
            if shut and isinstance(key, str) and not any(key in declared(p) for p in parts):
                return []
            return [[sub for part in parts for sub in subschemas_at(part, key)]]

        return self._below("array" if isinstance(key, int) else "object", below)

    def items(self) -> list[Shape]:
        fixed = max((len(item_schemas(part)[0]) for part in self.parts), default=0)
        return [self.at(index) for index in range(fixed + 1)]

    def members(self) -> list[Shape]:
        def undeclared(parts: Parts, shut: bool) -> list[list[Sub]]:
            patterned = [[sub] for p in parts for sub in p.get("patternProperties", {}).values()]
            rest = [part.get("additionalProperties", True) for part in parts]
            return [] if shut else [*patterned, rest]

        names = {name for part in self.parts for name in declared(part)}
        return [*map(self.at, names), self._below("object", undeclared)]

    def any_item(self) -> Shape:
        return self.nothing().union(self.items())

    def any_child(self) -> Shape:
        return self.any_item().union(self.members())

    def with_descendants(self) -> Shape:
        found, seen = [self], {self}
        for shape in found:
            if len(found) > _MOST_DESCENDANTS:
                return self._having([[]])
            new = {*shape.items(), *shape.members()} - seen
            found += new
            seen |= new
        return self.union(found)

    def _below(self, kind: str, step: Callable[[Parts, bool], list[list[Sub]]]) -> Shape:
        branches, holders = Branches(self.schema), self.only(kind).alternatives
        closing = Closing(self.schema, branches)
        closed = self.closed and not any(_unforeseen(closing, parts) for parts in holders)
        found: list[Parts] = []
        for parts in holders:
            shut = closed and kind == "object" and closing.further_keys(parts, []) is not None
            found += (each for subs in step(parts, shut) for each in branches.of(subs))
        return replace(self._having(found), closed=closed and not branches.skipped)

    def _having(self, alternatives: Iterable[Parts]) -> Shape:
        unique: dict[Any, Parts] = {tuple(map(id, parts)): parts for parts in alternatives}
        unique = unique if len(unique) <= _MOST_ALTERNATIVES else {(): []}
        return replace(self, alternatives=list(unique.values()), key=frozenset(unique))


def _unforeseen(closing: Closing, parts: Parts) -> bool:
    """Whether keys may come here, or further down, that these parts do not declare."""
    listed = any(word in part for part in parts for word in _BRING_KEYS)
    return listed or bool(closing.conditional(parts, []))
