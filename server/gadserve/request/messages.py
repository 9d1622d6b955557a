"""The texts of a request's prompt, in any API, from JSON or from vLLM's objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any


def field_of(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


def _messages(request: Any) -> Iterator[Any]:
    given = (
        field_of(request, "messages") or field_of(request, "input") or field_of(request, "prompt")
    )
    for item in given if isinstance(given, list) else [given]:
        if isinstance(item, str):
            yield {"role": "user", "content": item}
        else:
            yield from item if isinstance(item, list) else [item]
    if instructions := field_of(request, "instructions"):
        yield {"role": "system", "content": instructions}


def texts_by_role(request: Any) -> dict[str, list[str]]:
    texts = defaultdict(list)
    for message in _messages(request):
        role, content = field_of(message, "role"), field_of(message, "content")
        if field_of(message, "type") in ("function_call_output", "custom_tool_call_output"):
            role, content = "tool", field_of(message, "output")
        if isinstance(content, Iterable) and not isinstance(content, str):
            if isinstance(message, dict) and "content" in message:
                # Pydantic may hand over an iterator that vLLM has yet to read.
                content = message["content"] = list(content)
            parts = (part if isinstance(part, str) else field_of(part, "text") for part in content)
            content = "\n".join(part for part in parts if part and isinstance(part, str))
        if isinstance(role, str):
            texts[role].append(content if isinstance(content, str) else "")
    return texts
