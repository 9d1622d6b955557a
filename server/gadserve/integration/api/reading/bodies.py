"""Rewrite or refuse a request's JSON, before vLLM's validation rejects or drops a part of it."""

import asyncio
import re
from collections.abc import Iterable
from typing import Any

from gadserve.errors import ApiError, InvalidConstraint
from gadserve.integration.api.reading import allowed_tools
from gadserve.request.options import Options
from gadserve.request.specs import GUIDED

OUR_FIELDS = (
    *Options.model_fields,
    *GUIDED,
    "guided_whitespace_pattern",
)
_CONSTRAINTS = ("response_format", "structured_outputs")
# The words that a rewrite looks for, or an escape that could spell one of their letters.
_MARKS = re.compile(rb'"json_object"|"allowed_tools"|"grammar"|\\u00[5-7]')
_LONGEST_MARK = 15
SLICE_BYTES = 1 << 18


async def may_need_rewriting(raw: bytes) -> bool:
    """Other requests get a turn between the slices of a large body."""
    for start in range(0, len(raw), SLICE_BYTES):
        if start:
            await asyncio.sleep(0)
        if _MARKS.search(raw, start, start + SLICE_BYTES + _LONGEST_MARK):
            return True
    return False


def refuse(body: dict[str, Any], names: Iterable[str], reason: str) -> None:
    for name in names:
        if body.get(name):
            raise ApiError(f"{name} {reason}", param=name)


def lift_schema(body: dict[str, Any]) -> None:
    """Make `json_object` with a schema beside it a `json_schema` format."""
    form, text = body.get("response_format"), body.get("text")
    if named := _schema_beside(form, "response_format"):
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    if isinstance(text, dict) and (named := _schema_beside(text.get("format"), "text.format")):
        text["format"] = named | {"type": "json_schema"}


def _schema_beside(form: Any, param: str) -> dict[str, Any] | None:
    """Return the schema with its name. Some clients send it as `json_schema`, named or bare."""
    if not isinstance(form, dict) or form.get("type") != "json_object":
        return None
    given = [form[key] for key in ("schema", "json_schema") if form.get(key) is not None]
    if not given:
        return None
    if len(given) > 1 or not isinstance(schema := given[0], dict):
        raise InvalidConstraint(f"{param} must hold one schema, as an object.", param=param)
    is_named = form.get("schema") is None and isinstance(schema.get("schema"), dict)
    return {"name": "json_object"} | (schema if is_named else {"schema": schema})


def narrow_tools(body: dict[str, Any]) -> None:
    """vLLM's chat request has no `allowed_tools`."""
    choice: Any = body.get("tool_choice")
    if allowed_tools.is_asked(choice):
        terms = choice.get("allowed_tools", choice)
        body["tools"], body["tool_choice"] = allowed_tools.narrow(body.get("tools"), terms)


def refuse_unrendered(body: dict[str, Any]) -> None:
    """What a render route returns has no place for these."""
    refuse(body, OUR_FIELDS, "is lost in rendering. Send it to the route that generates.")
    if allowed_tools.is_asked(body.get("tool_choice")):
        refuse(body, ["tool_choice"], "cannot be allowed_tools here. Send those tools alone.")
    if body.get("continue_final_message") and any(map(body.get, _CONSTRAINTS)):
        refuse(body, ["continue_final_message"], "cannot be rendered with a constraint.")


def refuse_constraints(body: dict[str, Any]) -> None:
    refuse(body, (*OUR_FIELDS, *_CONSTRAINTS), "has no meaning on a route that scores.")


def refuse_describe(body: dict[str, Any]) -> None:
    refuse(body, ["describe"], "adds tokens that this route does not count. Remove it.")
