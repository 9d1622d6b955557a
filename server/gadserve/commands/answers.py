"""Read the answer out of a reply of any API, and take it apart into fields."""

import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from gadserve.constraint.json import keywords

Path = tuple[str | int, ...]
Field = tuple[str | None, ...]  # A path with None for each index.

_ENCODER = msgspec.json.Encoder(decimal_format="number")


def parse(text: str | bytes) -> Any:
    """Keep each number as it is written."""
    return json.loads(text, parse_float=Decimal)


def encode(data: Any) -> bytes:
    return _ENCODER.encode(data)


def shown(data: Any) -> str:
    return msgspec.json.format(encode(data), indent=0).decode()


def choices_of(body: dict[str, Any]) -> list[dict[str, Any]]:
    """A response that has no choices is its own only one."""
    return body.get("choices") or [body]


def calls_of(choice: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each tool call as its `name` and `arguments`."""
    made = [call["function"] for call in choice.get("message", {}).get("tool_calls") or ()]
    made += [part for part in _parts(choice) if part["type"] in ("function_call", "tool_use")]
    return [
        {
            "name": call["name"],
            "arguments": call["input"] if "input" in call else document(call["arguments"]),
        }
        for call in made
    ]


def text_of(choice: dict[str, Any]) -> str:
    if "message" in choice:
        return choice["message"].get("content") or ""
    if "index" in choice:  # A completion.
        return choice.get("text") or ""
    return "".join(
        part["text"] for part in _parts(choice) if part["type"] in ("text", "output_text")
    )


def _parts(response: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the content of a Message, or the output of a Response with its items' content."""
    for part in response.get("output") or response.get("content") or ():
        yield part
        yield from part.get("content") or ()


def document(text: str) -> Any:
    """Return the JSON that a text spells, or else the text."""
    with suppress(ValueError, RecursionError):
        return parse(text)
    return text


def leaves(data: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each scalar and each empty list or object, with its path."""
    if not (isinstance(data, dict | list) and data):
        yield path, data
        return
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield from leaves(value, (*path, key))


def field_of(path: Path) -> Field:
    return tuple(None if isinstance(step, int) else step for step in path)


def values_at(data: Any, field: Field) -> Any:
    """Return a field's value, within a list for each of its indices. What is absent is None."""
    if not field:
        return data
    step, rest = field[0], field[1:]
    if step is None:
        return [values_at(item, rest) for item in data] if isinstance(data, list) else None
    return values_at(data.get(step), rest) if isinstance(data, dict) else None


def pointer(path: Path | Field) -> str:
    return keywords.pointer("*" if step is None else step for step in path)
