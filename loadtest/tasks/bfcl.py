"""BFCL, simple and multiple: one call, to the right function, with accepted arguments.

The prompt describes the tools, because some chat templates (SmolLM2's) do not render them.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, embedded_json, parse

TYPES = {"dict": "object", "float": "number", "tuple": "array"}
PROMPT = (
    "Functions:\n{}\n\nRequest: {}\n"
    'Reply with one call as JSON: {{"name": function, "arguments": {{parameter: value}}}}'
)


def cases(root: Path) -> list[Case]:
    records = read("bfcl/simple.jsonl", root) + read("bfcl/multiple.jsonl", root)
    return [_case(record) for record in shuffled(records)]


def _case(record: Json) -> Case:
    functions = [
        tool | {"name": _legal(tool["name"]), "parameters": json_schema(tool["parameters"])}
        for tool in record["tools"]
    ]
    prompt = PROMPT.format("\n".join(map(_signature, functions)), question(record))
    tools = [{"type": "function", "function": function} for function in functions]
    schemas = {function["name"]: function["parameters"] for function in functions}
    gold = {_legal(name): accepted for name, accepted in record["ground_truth"][0].items()}
    constraint = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    judges = partial(judge, schemas, gold), None, partial(is_right, gold)
    return Case(record["id"], prompt, 128, constraint, *judges)


def question(record: Json) -> str:
    return "\n".join(message["content"] for message in record["messages"])


def json_schema(parameters: Json) -> Json:
    """Turn BFCL's types into a closed JSON Schema without annotations."""
    schema: Json = {
        key: parameters[key] for key in ("type", "enum", "required") if key in parameters
    }
    if (kind := schema.pop("type", "any")) != "any":
        schema = {"type": TYPES.get(kind, kind)} | schema
    if "items" in parameters:
        schema["items"] = json_schema(parameters["items"])
        if "enum" in schema:  # BFCL writes the items' values on the array.
            schema["items"]["enum"] = schema.pop("enum")
    if properties := parameters.get("properties"):
        schema["properties"] = {name: json_schema(value) for name, value in properties.items()}
        schema["required"] = [name for name in schema.get("required", []) if name in properties]
        schema["additionalProperties"] = False
    return schema


def _legal(name: str) -> str:
    return name.replace(".", "_")  # The OpenAI API allows no dots.


def _signature(function: Json) -> str:
    schema = function["parameters"]
    parameters = ", ".join(
        f"{name}{'' if name in schema['required'] else '?'}: {value.get('enum') or value['type']}"
        for name, value in schema.get("properties", {}).items()
    )
    return f"{function['name']}({parameters}): {function['description']}"


def judge(schemas: Json, gold: Json, reply: Reply) -> Verdict:
    calls = reply.tool_calls or _written_call(reply.content)
    parsed = [
        parse(call["arguments"], schemas[call["name"]]) if call["name"] in schemas else None
        for call in calls
    ]
    if not parsed or None in parsed:
        return {"valid": False}
    name = calls[0]["name"]
    correct = len(calls) == 1 and name in gold and matches(parsed[0], gold[name])
    return {"valid": True, "correct": correct}


def is_right(gold: Json, reply: Reply, arguments: Json, path: tuple[Any, ...]) -> bool:
    """A scalar is right if the whole of its argument is."""
    accepted = gold.get(reply.tool_calls[0]["name"], {}).get(path[0], ())
    return any(matches(arguments[path[0]], option) for option in accepted)


def _written_call(text: str) -> list[Json]:
    call = parse(embedded_json(text), {"type": "object", "required": ["name", "arguments"]})
    return [{"name": str(call["name"]), "arguments": json.dumps(call["arguments"])}] if call else []


def matches(value: Any, wanted: Any) -> bool:
    """An object lists the accepted values of each key, where "" lets the key be left out."""
    if isinstance(wanted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(
                any(matches(value.get(key, ""), option) for option in options)
                for key, options in wanted.items()
            )
        )
    if isinstance(wanted, list):
        same_length = isinstance(value, list) and len(value) == len(wanted)
        return same_length and all(map(matches, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return _normal(value) == _normal(wanted)
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _normal(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower()
