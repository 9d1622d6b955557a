"""Find the constraints in whatever a user has saved. What is not understood is a ValueError."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from gadserve.constraint.json.keywords import ANNOTATIONS, TYPES
from gadserve.constraint.json.looseness import ASSERTING
from gadserve.constraint.json.mistakes import ARGUMENT_KEYS, has_shape
from gadserve.constraint.spec import Kind
from gadserve.request.specs import ANY_OBJECT, GUIDED, KINDS, guided

_PROMPTS = ("messages", "input", "prompt")
_TOOL_LISTS = ("tools", "functions", "function_declarations", "functionDeclarations")
_FORMATS = ("response_format", "output_format", "format")
_FORMAT_HOLDERS = ("text", "output_config")
_OF_A_REQUEST = {*_PROMPTS, *_TOOL_LISTS, *_FORMAT_HOLDERS, "structured_outputs", "extra_body"}
_FORMAT_TYPES = ("json_schema", "json_object", "structural_tag", "text")
_OF_A_BARE_TOOL = {"type", "name", "description", "strict", *ARGUMENT_KEYS}
_OF_A_SCHEMA = {"type", "properties", "$ref", "allOf", "anyOf", "oneOf", "enum", "const", "x-check"}
_SPECS: dict[str, Kind] = {"lark": "grammar", "regex": "regex"}  # By a custom tool's `syntax`.


class Found(NamedTuple):
    kind: Kind
    source: Any
    tool: str = ""

    @property
    def text(self) -> str:
        return self.source if isinstance(self.source, str) else json.dumps(self.source)


def request_of(saved: Any) -> dict[str, Any]:
    """Return a saved value as the request that it is, or that would hold it."""
    if not isinstance(saved, dict):
        raise ValueError("it is not a JSON object")
    if "custom_id" in saved or {"method", "url"} <= saved.keys():  # A line of a batch.
        return request_of(saved.get("body", saved.get("params")))
    if has_shape(saved) and _is_schema(saved):
        return {"structured_outputs": {"json": saved}}
    if saved.keys() & {"function", *ARGUMENT_KEYS} or saved.get("type") in ("function", "custom"):
        return {"tools": [saved]}
    if saved.keys() & {"schema", "json_schema"} or saved.get("type") in _FORMAT_TYPES:
        return {"response_format": saved}
    if _is_schema(saved):
        return {"structured_outputs": {"json": saved}}
    if saved.keys() & {*_OF_A_REQUEST, *_FORMATS, *GUIDED, "language"}:
        return saved | _object(saved, "extra_body")
    raise ValueError("it is no JSON Schema, response format, tool, request or line of a batch")


def constraints_of(request: dict[str, Any]) -> Iterator[Found]:
    yield from _tools(request)
    for holder in (request, *(_object(request, key) for key in _FORMAT_HOLDERS)):
        for key in _FORMATS:
            if holder.get(key) is not None:
                yield from _format(_object(holder, key))
    given = _object(request, "structured_outputs")
    found = [Found(kind, given[kind]) for kind in KINDS if given.get(kind) is not None]
    found += [Found(kind, source) for kind, source in guided(request).items()]
    found += [Found("json", ANY_OBJECT)] if given.get("json_object") else []
    if given and not found and request.get("response_format") is None:
        raise ValueError(f"its structured_outputs has none of {', '.join(KINDS)}")
    yield from found


def _is_schema(saved: dict[str, Any]) -> bool:
    """Any object is a valid schema, so one must show that it was meant as one."""
    if saved.keys() & _OF_A_SCHEMA:
        return True
    words = {word for word in saved if word not in ANNOTATIONS and not word.startswith("$")}
    return bool(words) and words <= ASSERTING and not isinstance(saved.get("format"), dict)


def _format(form: dict[str, Any]) -> Iterator[Found]:
    kind, schema = form.get("type"), (_object(form, "json_schema") or form).get("schema")
    if kind == "structural_tag":
        yield Found("structural_tag", form)
    elif kind in (None, "json_schema", "json_object") and isinstance(schema, dict | bool):
        yield Found("json", schema)
    elif kind == "json_object":
        yield Found("json", ANY_OBJECT)
    elif kind != "text":
        raise ValueError('a response format needs "type": "json_schema" and a "schema" object')


def _tools(holder: dict[str, Any]) -> Iterator[Found]:
    for key in _TOOL_LISTS:
        tools = holder.get(key) or []
        if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
            raise ValueError(f"{key} must be a list of objects")
        for tool in tools:
            yield from _tools(tool) if tool.keys() & _TOOL_LISTS else _tool(tool)


def _tool(outer: dict[str, Any]) -> Iterator[Found]:
    """A provider's own tool, such as a web search, has a type of its own and no constraint."""
    tool = _object(outer, "function") or _object(outer, "custom") or outer
    schema = next((tool[key] for key in ARGUMENT_KEYS if tool.get(key) is not None), None)
    has_own_type = outer.get("type") not in (None, "function", "custom", *TYPES)
    if has_own_type and schema is None and tool is outer:
        return
    if not (isinstance(name := tool.get("name"), str) and name):
        raise ValueError("a tool has no name")
    if schema is not None:
        yield Found("json", json.dumps(schema), name)
    elif outer.get("type") == "custom" and "format" in tool:
        yield from _grammar(_object(tool, "format"), name)
    elif unknown := tool.keys() - _OF_A_BARE_TOOL:
        raise ValueError(f"the tool {name!r} has {min(unknown)!r}, but no 'parameters'")
    elif outer.get("type") != "custom":
        yield Found("json", ANY_OBJECT, name)


def _grammar(form: dict[str, Any], name: str) -> Iterator[Found]:
    grammar = _object(form, "grammar") or form
    kind = _SPECS.get(str(grammar.get("syntax")))
    if kind and isinstance(grammar.get("definition"), str):
        yield Found(kind, grammar["definition"], name)
    elif form.get("type") != "text":
        raise ValueError(f"the tool {name!r} needs a `definition` in the `syntax` lark or regex")


def _object(holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.get(key)
    if not isinstance(value, dict | None):
        raise ValueError(f"{key} must be an object")
    return value or {}
