"""`tool_choice: allowed_tools`, as the tools that it allows and a plain `tool_choice`."""

from typing import Any

from pydantic import BaseModel

from gadserve.errors import ApiError


def is_asked(choice: Any) -> bool:
    return _plain(choice).get("type") == "allowed_tools"


def narrow(tools: Any, terms: Any) -> tuple[Any, str]:
    """Return `tools` and `tool_choice`. Both arguments may be JSON or vLLM's objects."""
    mode, listed = _plain(terms).get("mode"), _plain(terms).get("tools")
    if mode not in ("auto", "required") or not isinstance(listed, list):
        raise _fault("needs `mode`, auto or required, and a list of `tools`")
    if not listed and mode == "auto":
        return tools, "none"
    if not listed or not isinstance(tools, list):
        raise _fault("needs a tool, both in its own list and in the request's `tools`")
    allowed, known = list(map(_identity, listed)), list(map(_identity, tools))
    for kind, name in allowed:
        if (kind, name) not in known:
            raise _fault(f"names the {kind} tool {name!r}, which is not among `tools`")
    return [tool for tool, identity in zip(tools, known, strict=True) if identity in allowed], mode


def _identity(tool: Any) -> tuple[Any, Any]:
    tool = _plain(tool)
    named = _plain(tool.get("function")) or tool
    return tool.get("type", "function"), named.get("name") or named.get("server_label")


def _plain(item: Any) -> dict[str, Any]:
    if isinstance(item, BaseModel):
        return dict(item)
    return item if isinstance(item, dict) else {}


def _fault(reason: str) -> ApiError:
    return ApiError(f"allowed_tools {reason}.", param="tool_choice")
