"""What `describe` adds to a request's prompt, in any API."""

import json
from typing import Any

from gadserve.errors import ApiError
from gadserve.request.parsed import ParsedRequest

_ASKS = {
    "json": "Answer with JSON that fits this schema:",
    "choice": "Answer with exactly one of these:",
    "regex": "Answer with a text that matches this regular expression:",
    "grammar": "Answer with a text of this grammar:",
    "structural_tag": "Answer in this format:",
}


def describe(request: Any, constraint: tuple[str, str] | None, parsed: ParsedRequest) -> None:
    """Show the model the context and what it is to write, after the last user message."""
    sections = [f"{name}:\n{_shown(data)}" for name, data in parsed.options.context.items()]
    if parsed.language and parsed.options.language:
        sections += [parsed.language.ddl] if parsed.language.ddl else []
        sections.append(f"Answer with {parsed.options.language.name} code alone.")
    elif constraint:
        kind, source = constraint
        sections.append(
            f"{_ASKS[kind]}\n{_readable(source) if kind in ('json', 'choice') else source}"
        )
    if parsed.tools:
        tools = json.dumps(parsed.tools.parameters, ensure_ascii=False)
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


def can_describe(request: Any) -> bool:
    return bool(_prompt_field(request)) or all(_last_user_messages(request))


def _prompt_field(request: Any) -> str | None:
    return next(
        (n for n in ("prompt", "input") if isinstance(getattr(request, n, None), str)), None
    )


def _last_user_messages(request: Any) -> list[dict[str, Any]]:
    """Return that of each conversation, or an empty one where it has none."""
    given = getattr(request, "messages", None) or getattr(request, "input", None) or [None]
    return [
        next((m for m in messages[::-1] if isinstance(m, dict) and m.get("role") == "user"), {})
        for messages in (given if isinstance(given[0], list) else [given])
    ]


def _append(request: Any, text: str) -> None:
    if not can_describe(request):
        raise ApiError("describe needs a user message, or one prompt as text.", param="describe")
    if name := _prompt_field(request):
        setattr(request, name, getattr(request, name) + text)
        return
    for message in _last_user_messages(request):
        content, kind = (
            message.get("content") or "",
            "input_text" if hasattr(request, "input") else "text",
        )
        message["content"] = (
            content + text if isinstance(content, str) else [*content, {"type": kind, "text": text}]
        )
