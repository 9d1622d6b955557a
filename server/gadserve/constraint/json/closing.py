"""The keys of an object that declares some and is silent on others.

It gets no others. But a key is also declared by a subschema that applies only sometimes.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gadserve.constraint.json.branches import Branches
from gadserve.constraint.json.kinds import kinds_of, options_of
from gadserve.constraint.json.schema import Parts, Schema, Sub, item_schemas

_ALWAYS = ("$ref", "allOf")
_DEPENDENT = ("dependentRequired", "dependentSchemas", "dependencies")
_SOMETIMES = ("if", "then", "else", *_DEPENDENT)
_IN_PLACE = (*_ALWAYS, "anyOf", "oneOf", *_SOMETIMES)
_ON_OTHER_KEYS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames"),
    *("$dynamicRef", "$recursiveRef"),
)
_MOST_SIBLINGS = 16  # Each branch gets the keys of all the others, so the grammar grows fast.


class Closing:
    def __init__(self, schema: Schema, branches: Branches) -> None:
        self._schema, self._branches = schema, branches

    def conditional(self, parts: Parts, inherited: list[Sub]) -> Parts:
        """Return what may also apply to a value. `inherited` comes from its parent's."""
        schema, starts = self._schema, list(inherited)
        for part in parts:
            words = {*_SOMETIMES, *self._branches.skipped.get(id(part), ())}
            if not words.isdisjoint(part):
                starts += (child for word, child in schema.children(part) if word in words)
        own = set(map(id, parts))
        return [sub for sub in schema.reachable(starts, _IN_PLACE) if id(sub) not in own]

    def further_keys(self, parts: Parts, conditional: Parts) -> dict[str, list[Sub]] | None:
        """Return the keys beyond the parts' own, each with the schemas that its value may follow.

        None says that the object stays open.
        """
        every = [*parts, *conditional]
        if not any("properties" in part for part in parts) or any(map(_invites_keys, every)):
            return None
        own = {name for part in parts for name in declared(part)}
        tested = self._schema.reachable((sub["if"] for sub in every if "if" in sub), _IN_PLACE)
        further: dict[str, list[Sub]] = defaultdict(list)
        for sub in [*every, *self._siblings(parts)]:
            schemas = {} if any(sub is test for test in tested) else sub.get("properties", {})
            for name in dict.fromkeys([*declared(sub), *_dependent(sub)]):
                if name not in own and schemas.get(name) is not False:
                    further[name].append(schemas.get(name, True))
        banned = {n for p in parts for n, sub in p.get("properties", {}).items() if sub is False}
        fewest = max(sub.get("minProperties", 0) for sub in every)
        return further if fewest <= len(own - banned) + len(further) else None

    def _siblings(self, parts: Parts) -> Iterator[dict[str, Any]]:
        """Yield the other branches of an `anyOf` that the same object could fit as well."""
        for part in parts:
            options = part.get("anyOf", ())
            if len(options) <= _MOST_SIBLINGS and "oneOf" not in self._schema.written(part):
                for option in options:
                    other = self._schema.reachable([option], _ALWAYS)
                    if self._compatible(parts, other):
                        yield from other

    def _compatible(self, parts: Parts, other: Parts) -> bool:
        shut = any(sub.get("additionalProperties") is False for sub in other)
        if shut or "object" not in kinds_of(other):
            return False
        ours, theirs = self._constants(parts), self._constants(other)
        shared = ours.keys() & theirs.keys()
        return all(any(option in theirs[name] for option in ours[name]) for name in shared)

    def _constants(self, parts: Parts) -> dict[str, list[Any]]:
        """Return the options of each property that lists them, as a union's tag does."""
        return {
            name: options
            for part in parts
            for name, value in part.get("properties", {}).items()
            for sub in self._schema.reachable([value], _ALWAYS)
            if (options := options_of(self._schema.written(sub))) is not None
        }


def declared(sub: dict[str, Any]) -> list[str]:
    return [*sub.get("properties", ()), *sub.get("required", ())]


def item_hints(parts: Parts, conditional: Parts) -> list[Sub]:
    """Return the subschemas that apply to an array's items only sometimes."""
    hints = [sub["contains"] for sub in (*parts, *conditional) if "contains" in sub]
    for first, rest in map(item_schemas, conditional):
        hints += [*first, rest]
    return hints


def union_tags(parts: Parts) -> list[str]:
    """Return the keys that a `discriminator` names. A reader needs them, required or not."""
    given = [part["discriminator"] for part in parts if isinstance(part.get("discriminator"), dict)]
    names = [name for part in parts for name in part.get("properties", ())]
    return [each["propertyName"] for each in given if each.get("propertyName") in names]


def opened(schema: Schema) -> Sub:
    """Say in the schema itself that its silent objects are open. XGrammar would close them."""
    for sub in schema.subschemas:
        if "properties" in sub and not sub.keys() & _ON_OTHER_KEYS:
            sub["additionalProperties"] = True
    return schema.root


def _invites_keys(sub: dict[str, Any]) -> bool:
    return any(sub.get(word, False) is not False for word in _ON_OTHER_KEYS)


def _dependent(sub: dict[str, Any]) -> Iterator[str]:
    for word in _DEPENDENT:
        for name, needs in sub[word].items() if isinstance(sub.get(word), dict) else ():
            yield name
            yield from needs if isinstance(needs, list) else ()
