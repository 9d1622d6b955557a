"""The shapes of the keywords that lowering and the checks read.

A draft's own validator passes over a keyword that it does not know, and all below it. We read
such keywords all the same, so each subschema is held to these.
"""

from typing import Any

import jsonschema_rs as rs

from gadserve.constraint.json.keywords import TYPES

_SCHEMA = {"type": ["object", "boolean"]}
_SCHEMAS = {"type": "array", "items": _SCHEMA}
_NAMES = {"type": "array", "items": {"type": "string"}}
_TYPE = {"enum": sorted(TYPES)}


def _each(keywords: str, shape: Any) -> dict[str, Any]:
    return dict.fromkeys(keywords.split(), shape)


def _map_of(shape: Any) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": shape}


_SHAPES = {
    "type": {"anyOf": [_TYPE, {"type": "array", "items": _TYPE}]},
    "enum": {"type": "array"},
    "required": _NAMES,
    "items": {"anyOf": [_SCHEMA, _SCHEMAS]},
    "dependentRequired": _map_of(_NAMES),
    "dependencies": _map_of({"anyOf": [_SCHEMA, _NAMES]}),
    "multipleOf": {"type": "number", "exclusiveMinimum": 0},
    **_each("pattern format $id", {"type": "string"}),
    **_each("minimum maximum", {"type": "number"}),
    **_each("exclusiveMinimum exclusiveMaximum", {"type": ["number", "boolean"]}),
    **_each("minLength minItems minProperties", {"type": "integer", "minimum": 0}),
    **_each("maxLength maxItems maxProperties", {"type": "integer", "minimum": 0}),
    **_each("prefixItems allOf anyOf oneOf", _SCHEMAS),
    **_each("properties patternProperties dependentSchemas", _map_of(_SCHEMA)),
    **_each("additionalProperties additionalItems propertyNames contains", _SCHEMA),
    **_each("not if then else unevaluatedProperties unevaluatedItems", _SCHEMA),
}
_validators = {keyword: rs.Draft202012Validator(shape) for keyword, shape in _SHAPES.items()}


def malformed_keyword(sub: dict[str, Any], draft: str) -> str | None:
    """Return a keyword of this subschema whose value has the wrong shape."""
    if draft == "draft-04" and not isinstance(sub.get("id", ""), str):  # Later it is `$id`.
        return "id"
    known = (keyword for keyword in sub if keyword in _validators)
    return next((each for each in known if not _validators[each].is_valid(sub[each])), None)
