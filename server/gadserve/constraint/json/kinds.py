"""The types and the listed values that subschemas allow."""

from typing import Any

from gadserve.constraint.json.keywords import TYPES, Parts

_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def types_of(parts: Parts) -> set[str]:
    types = set(TYPES)
    for part in parts:
        named = part.get("type", TYPES)
        allowed = {named} if isinstance(named, str) else set(named)
        types &= allowed | {"integer"} if "number" in allowed else allowed
    return types


def options_of(sub: dict[str, Any]) -> list[Any] | None:
    """Return the values that a `const` or an `enum` lists."""
    return [sub["const"]] if "const" in sub else sub.get("enum")


def kinds_of(parts: Parts) -> set[str]:
    """Return the types that a value may have, given its options too. Integers are numbers."""
    kinds = {"number" if name == "integer" else name for name in types_of(parts)}
    for options in map(options_of, parts):
        if options is not None:
            kinds &= {_KINDS[type(option)] for option in options}
    return kinds
