"""From a request's fields for a constraint to the `Spec` that is compiled.

`structured` is `structured_outputs`, as JSON or as vLLM's object, or None.
"""

import json
from collections.abc import Mapping
from typing import Any

from gadserve.constraint.spec import Kind, Spec
from gadserve.errors import ApiError, InvalidConstraint
from gadserve.request.messages import field_of
from gadserve.request.parsed import ParsedRequest

KINDS: tuple[Kind, ...] = ("json", "choice", "regex", "grammar", "structural_tag")
# The top-level fields that older clients send, with the key of `structured_outputs` for each.
GUIDED: dict[str, Kind] = {
    "guided_json": "json",
    "guided_choice": "choice",
    "guided_regex": "regex",
    "guided_grammar": "grammar",
    "structural_tag": "structural_tag",
}
ANY_OBJECT = {"type": "object"}
# For tools whose parser has no grammar: the calls are only checked.
_ANY_TEXT = {"type": "structural_tag", "format": {"type": "any_text"}}


def guided(fields: Mapping[str, Any]) -> dict[Kind, Any]:
    """Return the constraints in the top-level fields, as `structured_outputs` would hold them."""
    return {kind: fields[name] for name, kind in GUIDED.items() if fields.get(name) is not None}


def source_of(structured: Any) -> tuple[Kind, str]:
    for kind in KINDS:
        if (source := field_of(structured, kind)) is not None:
            return kind, source if isinstance(source, str) else json.dumps(source)
    any_object = field_of(structured, "json_object")
    if any_object is None:
        return "structural_tag", json.dumps(_ANY_TEXT)
    if not any_object:
        message = "json_object: false is no constraint. Remove it."
        raise InvalidConstraint(message, param="structured_outputs")
    return "json", json.dumps(ANY_OBJECT)


def spec_of(
    structured: Any, request: ParsedRequest, server: Any = None, keeps_special: bool = False
) -> Spec:
    """`server` holds the operator's switches. A route's parser may ask to keep special tokens."""
    options, whitespace = request.options, field_of(structured, "whitespace_pattern")
    if whitespace:
        raise ApiError(
            "whitespace_pattern is not supported. Use disable_any_whitespace, or leave it out.",
            param="structured_outputs.whitespace_pattern",
        )

    def is_on(switch: str) -> bool:
        return bool(field_of(structured, switch) or field_of(server, switch))

    if options.open_objects and is_on("disable_additional_properties"):
        raise ApiError(
            "open_objects cannot be used with disable_additional_properties, in the request or "
            "the server's flags. Remove one.",
            param="open_objects",
        )
    return Spec(
        *source_of(structured),
        compact=is_on("disable_any_whitespace") or whitespace == "",
        closed=not options.open_objects,
        tools=bool(request.tools),
        # A language's positions rarely repeat, so it is tracked only where the guard needs it.
        tracked=not request.language or options.on_length == "close",
        ours=bool(request.language),
        special_prose=bool(request.tools) and keeps_special,
    )
