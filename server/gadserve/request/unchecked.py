"""`checks: false`: a constraint as other servers read it."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from gadserve.constraint.json.grammars import KEYWORD
from gadserve.constraint.spec import Spec
from gadserve.request.parsed import ParsedRequest

_DATA = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def unchecked(parsed: ParsedRequest, spec: Spec) -> tuple[ParsedRequest, Spec]:
    with suppress(ValueError, RecursionError):  # The compiler says what is wrong with those.
        if spec.kind in ("json", "structural_tag") and "x-check" in spec.source:
            source = json.dumps(without_checks(json.loads(spec.source)))
            spec = msgspec.structs.replace(spec, source=source)
        if tools := parsed.tools:
            parameters = {name: without_checks(each) for name, each in tools.parameters.items()}
            tools = replace(tools, parameters=parameters, content=without_checks(tools.content))
            parsed = replace(parsed, tools=tools)
    return parsed, spec


def without_checks(value: Any, *names: str) -> Any:
    """Take the checks of these names, or all, out of each schema within the value."""
    if isinstance(value, list):
        return [without_checks(item, *names) for item in value]
    if not isinstance(value, dict) or KEYWORD in value:  # A custom tool's grammar is no check.
        return value
    kept = {}
    for key, item in value.items():
        if key in _BY_NAME and isinstance(item, dict):
            kept[key] = {name: without_checks(sub, *names) for name, sub in item.items()}
        elif key != "x-check":
            kept[key] = item if key in _DATA else without_checks(item, *names)
        elif names and (others := {k: v for k, v in item.items() if k not in names}):
            kept[key] = others
    return kept
