"""Refuse what JSON Schema would pass over as an annotation, though it was meant to constrain."""

import re
from typing import Any

from rapidfuzz.distance import OSA

from gadserve.constraint.json.keywords import APPLICATORS
from gadserve.constraint.json.outline import Outline
from gadserve.errors import InvalidConstraint

# Where a tool keeps the schema of its arguments: for OpenAI, Anthropic, MCP and Gemini.
ARGUMENT_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_WRAPPING = ("schema", "json_schema", "function", *ARGUMENT_KEYS)
_SHAPING = {*APPLICATORS, "$ref", "enum", "const"}


def refuse_mistakes(outline: Outline) -> None:
    for sub in outline.subschemas:
        where = outline.pointer(sub)
        if key := _wrapped(sub, is_root=sub is outline.root):
            raise InvalidConstraint(
                f"The schema at #{where} is a wrapper: what it holds in {key!r} would not be "
                "enforced. Put the JSON Schema itself in its place."
            )
        for keyword, value in sub.items():
            if _misspells_check(keyword, value):
                raise InvalidConstraint(
                    f"The schema at #{where} has {keyword!r}, which would check nothing. "
                    "Spell it x-check."
                )


def has_shape(sub: dict[str, Any]) -> bool:
    """Whether an object has a keyword that a schema has, and no wrapper of one."""
    return not _SHAPING.isdisjoint(sub)


def _wrapped(sub: dict[str, Any], is_root: bool) -> str | None:
    """Return the key under which a response format or a tool holds its schema."""
    is_named = isinstance(sub.get("name"), str) and "type" not in sub
    if has_shape(sub) or not (is_root or is_named):
        return None
    return next((key for key in _WRAPPING if isinstance(sub.get(key), dict)), None)


def _misspells_check(keyword: str, value: Any) -> bool:
    if keyword == "x-check" or len(keyword) > len("x - checks "):
        return False
    letters = re.sub("[^a-z]", "", keyword.lower()).removesuffix("s")
    slips = OSA.distance(letters, "xcheck")
    return slips == 0 or (slips == 1 and isinstance(value, dict))
