"""The texts of a request's prompt, in any of the three APIs, and what `describe` adds to it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gadserve.answer.task import Ask
from gadserve.errors import ApiError

_ASKS = {
    "json": "Answer with JSON that fits this schema:",
    "choice": "Answer with exactly one of these:",
    "regex": "Answer with a text that matches this regular expression:",
    "grammar": "Answer with a text of this grammar:",
    "structural_tag": "Answer in this format:",
}


def field_of(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


def _messages(request: Any) -> Iterator[Any]:
    given = (
        getattr(request, "messages", None)
        or getattr(request, "input", None)
        or getattr(request, "prompt", None)
    )
    for item in given if isinstance(given, list) else [given]:
        if isinstance(item, str):
            yield {"role": "user", "content": item}
        else:
            yield from item if isinstance(item, list) else [item]
    if instructions := getattr(request, "instructions", None):
        yield {"role": "system", "content": instructions}


def texts_by_role(request: Any) -> dict[str, list[str]]:
    texts = defaultdict(list)
    for message in _messages(request):
        role, content = field_of(message, "role"), field_of(message, "content")
        if field_of(message, "type") in ("function_call_output", "custom_tool_call_output"):
            role, content = "tool", field_of(message, "output")
        if content and not isinstance(content, str):
            if isinstance(message, dict) and "content" in message:
                # Pydantic may hand over an iterator that vLLM has yet to read.
                content = message["content"] = list(content)
            parts = (part if isinstance(part, str) else field_of(part, "text") for part in content)
            content = "\n".join(filter(None, parts))
        if role:
            texts[role].append(content or "")
    return texts


def describe(request: Any, constraint: tuple[str, str] | None, ask: Ask) -> None:
    """Show the model the context and what it is to write, after the last user message."""
    sections = [f"{name}:\n{_shown(data)}" for name, data in ask.options.context.items()]
    if ask.language and ask.options.language:
        sections += [ask.language.ddl] if ask.language.ddl else []
        sections.append(f"Answer with {ask.options.language.name} code alone.")
    elif constraint:
        kind, source = constraint
        sections.append(
            f"{_ASKS[kind]}\n{_readable(source) if kind in ('json', 'choice') else source}"
        )
    if ask.tools:
        tools = json.dumps(ask.tools.parameters, ensure_ascii=False)
        sections.append(f"The tools, each with the schema of its arguments:\n{_readable(tools)}")
    _append(request, "\n\n" + "\n\n".join(sections))


def _shown(data: Any) -> str:
    if isinstance(data, dict) and all(isinstance(text, str) for text in data.values()):
        return "\n".join(f"[{name}] {text}" for name, text in data.items())
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _readable(source: str) -> str:
    """Leave out the checks, which are for the server, and write all scripts as they are."""
    try:
        data = json.loads(
            source, object_hook=lambda o: {k: v for k, v in o.items() if k != "x-check"}
        )
    except ValueError:
        return source
    return json.dumps(data, ensure_ascii=False)


def _append(request: Any, text: str) -> None:
    for name in ("prompt", "input"):
        if isinstance(getattr(request, name, None), str):
            setattr(request, name, getattr(request, name) + text)
            return
    given = getattr(request, "messages", None) or getattr(request, "input", None) or [None]
    for messages in given if isinstance(given[0], list) else [given]:
        users = [m for m in messages if isinstance(m, dict) and m.get("role") == "user"]
        if not users:
            raise ApiError(
                "describe needs a user message, or one prompt as text.", param="describe"
            )
        content, kind = (
            users[-1].get("content") or "",
            "input_text" if hasattr(request, "input") else "text",
        )
        users[-1]["content"] = (
            content + text if isinstance(content, str) else [*content, {"type": kind, "text": text}]
        )
