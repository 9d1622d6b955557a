"""Sort each keyword of a schema by where it is enforced: mask, checker or annotation."""

from collections.abc import Container, Iterator
from typing import Any, Literal, TypedDict

from gadserve.constraint.json.patterns import FORMATS, Pattern
from gadserve.constraint.json.schema import Schema, pointer

Where = Literal["mask", "checker", "annotation"]

_MASK = {
    *("type", "enum", "const", "properties", "required", "additionalProperties", "items"),
    *("prefixItems", "additionalItems", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minProperties"),
    *("maxProperties", "$ref", "allOf", "anyOf"),
}
_CHECKER = {
    *("not", "if", "then", "else", "oneOf", "contains", "minContains", "maxContains"),
    *("dependentRequired", "dependentSchemas", "dependencies", "propertyNames", "multipleOf"),
    *("patternProperties", "unevaluatedItems", "unevaluatedProperties", "uniqueItems"),
    *("$dynamicRef", "$recursiveRef"),
}
_EXACT_FORMATS = ("date", "uuid", "ipv4")
_CHECKED_FORMATS = {
    *FORMATS,
    *("regex", "iri", "iri-reference", "idn-email", "idn-hostname", "json-pointer"),
    *("relative-json-pointer", "uri-template"),
}


class Sorted(TypedDict):
    path: str
    keyword: str
    enforced: Where


def where(keyword: str, sub: dict[str, Any]) -> Where:
    """`checker` means that the mask may let a violation through. It often helps all the same."""
    value = sub[keyword]
    if keyword == "pattern":
        alone = not {"minLength", "maxLength"} & sub.keys()  # Else the mask may lead to dead ends.
        return "mask" if alone and Pattern(value).exact else "checker"
    if keyword == "format":
        if value in _EXACT_FORMATS and "pattern" not in sub:
            return "mask"
        return "checker" if value in _CHECKED_FORMATS else "annotation"
    if keyword == "uniqueItems" and isinstance(items := sub.get("items"), dict):
        return "mask" if "enum" in items and "prefixItems" not in sub else "checker"
    return "mask" if keyword in _MASK else "checker" if keyword in _CHECKER else "annotation"


def sort_keywords(schema: Schema, steered: Container[tuple[int, str]]) -> Iterator[Sorted]:
    """`steered` holds the checks that go in the mask, as (id of the subschema, name)."""
    for sub in sorted(schema.subschemas, key=schema.pointer):
        path = schema.pointer(sub)
        for keyword in sub:
            if keyword == "x-check":
                for name in sub[keyword]:
                    enforced: Where = "mask" if (id(sub), name) in steered else "checker"
                    at = path + pointer([keyword, name])
                    yield Sorted(path=at, keyword=name, enforced=enforced)
            elif keyword not in ("$defs", "definitions"):
                void = schema.overridden(sub) and keyword != "$ref"
                enforced = "annotation" if void else where(keyword, sub)
                yield Sorted(path=path + pointer([keyword]), keyword=keyword, enforced=enforced)
