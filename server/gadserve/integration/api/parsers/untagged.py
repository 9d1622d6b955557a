"""For a tool parser that has no grammar: tell prose from calls, so that prose can be streamed."""

import json
from typing import Any

from vllm.tool_parsers.pythonic_tool_parser import PythonicToolParser

_OPENERS = ("tool_calls_start_token", "tool_call_start_token", "bot_token")
_TERMINALS = ("TOOL_SECTION_START", "TOOL_START")
_ANYTHING: dict[str, Any] = {"type": "any_text"}


def tag_for(tool_parser: Any) -> str | None:
    """Return a structural tag that admits any text, if it is known how a call begins."""
    if isinstance(tool_parser, PythonicToolParser):  # A call is the whole answer.
        first = {"type": "regex", "pattern": r"[^\[]"}
        prose = _sequence(first, _prose_without("\uffff"))  # Prose must exclude something.
        form = {"type": "or", "elements": [prose, _from("[")]}
    elif opener := _opener(tool_parser):
        form = _sequence(_prose_without(opener), {"type": "optional", "content": _from(opener)})
    else:
        return None
    return json.dumps({"type": "structural_tag", "format": form})


def _opener(tool_parser: Any) -> str | None:
    engine = getattr(tool_parser, "_parser_engine", None)
    terminals = engine.parser_engine_config.terminals if engine else {}
    named = [*map(terminals.get, _TERMINALS), *(getattr(tool_parser, n, None) for n in _OPENERS)]
    return next((text for text in named if text and isinstance(text, str)), None)


def _prose_without(text: str) -> dict[str, Any]:
    return _ANYTHING | {"excludes": [text]}


def _from(opener: str) -> dict[str, Any]:
    return _sequence({"type": "const_string", "value": opener}, _ANYTHING)


def _sequence(*elements: Any) -> dict[str, Any]:
    return {"type": "sequence", "elements": elements}
