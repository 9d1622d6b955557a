"""Which keywords of JSON Schema hold subschemas, and the ways through a schema's JSON."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gadserve import limits
from gadserve.errors import LimitExceeded

Sub = dict[str, Any] | bool
Parts = list[dict[str, Any]]  # Subschemas that all apply to one value.

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
DEFINITIONS = ("$defs", "definitions")
ANNOTATIONS = ("title", "description", "default", "examples", "deprecated", "$comment")
_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS}
_BELOW = ("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems")
_BELOW_OBJECT = ("additionalProperties", "propertyNames", "unevaluatedProperties")
APPLICATORS = {*IN_PLACE, *_MAPS, *_BELOW, *_BELOW_OBJECT} - {*DEFINITIONS}


def pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def held_by(keyword: str, value: Any) -> Iterator[Sub]:
    """Yield the subschemas in the value of a keyword that holds some."""
    if keyword in _MAPS and isinstance(value, dict):
        value = list(value.values())
    for child in value if isinstance(value, list) else [value]:
        if isinstance(child, dict | bool):
            yield child


def map_children(sub: dict[str, Any], change: Callable[[str, Sub], Sub]) -> dict[str, Any]:
    """Return a copy in which `change` has replaced each subschema, given with its keyword."""

    def changed(keyword: str, value: Any) -> Any:
        if isinstance(value, list):
            return [changed(keyword, item) for item in value]
        return change(keyword, value) if isinstance(value, dict | bool) else value

    copy = dict(sub)
    for keyword in filter(APPLICATORS.__contains__, sub):
        value = sub[keyword]
        if keyword in _MAPS and isinstance(value, dict):
            copy[keyword] = {name: changed(keyword, child) for name, child in value.items()}
        else:
            copy[keyword] = changed(keyword, value)
    return copy


def objects_in(
    value: Any, most: float = limits.SCHEMA_DEPTH, where: str = ""
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each JSON object with its pointer. They may nest `most` levels deep."""
    if most < 0:
        raise LimitExceeded(
            f"The schema nests deeper than {limits.SCHEMA_DEPTH} JSON levels at "
            f"#{where[:200]}. Move the inner part to $defs."
        )
    if isinstance(value, dict):
        yield where, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list):
                yield from objects_in(child, most - 1, where + pointer([key]))
