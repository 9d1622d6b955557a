"""The keywords that a lowering could not hold exactly, so that the checker must."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from gadserve.constraint.json.formats import FORMATS
from gadserve.constraint.json.kinds import kinds_of
from gadserve.constraint.json.schema import Parts, Schema, Sub

# Each a subschema's JSON Pointer and a keyword. The mask may let a violation of it through.
Loose = list[tuple[str, str]]

_LOWERED = {
    *("type", "enum", "const", "properties", "required", "additionalProperties", "items"),
    *("prefixItems", "additionalItems", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minProperties"),
    *("maxProperties", "$ref", "allOf", "anyOf", "pattern", "format", "uniqueItems"),
}
_ONLY_CHECKED = {
    *("not", "if", "then", "else", "oneOf", "contains", "minContains", "maxContains"),
    *("dependentRequired", "dependentSchemas", "dependencies", "propertyNames", "multipleOf"),
    *("patternProperties", "unevaluatedItems", "unevaluatedProperties"),
    *("$dynamicRef", "$recursiveRef"),
}
ASSERTING = _LOWERED | _ONLY_CHECKED
_STRING_RULES = {"minLength", "maxLength", "x-check"}
_CONTENT = ("contentEncoding", "contentMediaType")
_CHECKED_FORMATS = {
    *FORMATS,
    *("regex", "iri", "iri-reference", "idn-email", "idn-hostname", "json-pointer"),
    *("relative-json-pointer", "uri-template"),
}


def assertions(schema: Schema, sub: dict[str, Any]) -> Iterator[str]:
    """Yield the keywords of a subschema that can fail a value. The rest are annotations."""
    for word in ("$ref",) if schema.overridden(sub) else sub:
        if word == "format":
            asserts = sub[word] in _CHECKED_FORMATS
        elif word in _CONTENT:
            asserts = schema.draft in ("draft-06", "draft-07")
        else:
            asserts = word in ASSERTING
        if asserts:
            yield word


class Looseness:
    """A lowering notes here what it leaves out. One place that does so is enough."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._left: set[tuple[int, str]] = set()
        self._counted: set[tuple[int, str]] = set()
        self._ambiguous: list[Sub] = []

    def leave(self, parts: Parts, *keywords: str) -> None:
        self._left.update((id(part), word) for part in parts for word in keywords)

    def leave_unlowered(self, parts: Parts) -> None:
        self._left.update((id(p), word) for p in parts for word in p if word not in _LOWERED)

    def counted(self, parts: Parts, keyword: str) -> None:
        """Note a length that is counted beside the grammar, where one fitting reading is enough."""
        self._counted.update((id(part), keyword) for part in parts)

    def alternatives(self, branches: list[Parts]) -> None:
        """Note the branches that are read side by side, since they begin alike."""
        for kind in ("string", "array", "object") if len(branches) > 1 else ():
            alike = [parts for parts in branches if kind in kinds_of(parts)]
            if len(alike) > 1:
                self._ambiguous += (part for parts in alike for part in parts)

    def beside_rules(self) -> set[int]:
        """Return the ids of the subschemas that may be read beside a string with rules."""
        ambiguous = self._schema.reachable(self._ambiguous)
        strings = (sub for sub in ambiguous if "string" in kinds_of([sub]))
        has_rules = any(sub.keys() & _STRING_RULES for sub in strings)
        return set(map(id, ambiguous)) if has_rules else set()

    def report(self, skipped: Mapping[int, Container[str]]) -> Loose:
        schema = self._schema
        ambiguous = set(map(id, schema.reachable(self._ambiguous)))
        left = self._left | {(key, word) for key, word in self._counted if key in ambiguous}
        # A branch of `oneOf` is lowered like one of `anyOf`. Below the others nothing is sure.
        unheld = schema.reachable(
            child
            for sub in schema.subschemas
            for word, child in schema.children(sub)
            if word in skipped.get(id(sub), ()) or ((id(sub), word) in left and word != "oneOf")
        )
        wholly = set(map(id, unheld))
        return [
            (schema.pointer(sub), word)
            for sub in schema.subschemas
            for word in assertions(schema, sub)
            if id(sub) in wholly or (id(sub), word) in left or word in skipped.get(id(sub), ())
        ]
