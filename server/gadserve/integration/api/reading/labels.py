"""The name under which a request is counted in the metrics."""

from typing import Any

from gadserve import metrics
from gadserve.request.messages import field_of

_KINDS = ("json", "choice", "regex", "grammar")


def label_of(request: Any) -> str:
    """The name of the schema or of the one tool, else the kind of constraint."""
    form = field_of(request, "response_format") or field_of(field_of(request, "text"), "format")
    name = (
        field_of(field_of(form, "json_schema") or form, "name")
        or _of_tools(field_of(request, "tools"))
        or _kind(request)
        or field_of(form, "type")
    )
    return metrics.label(str(name or "unnamed"))


def _of_tools(tools: list[Any] | None) -> str | None:
    if not tools:
        return None
    first = field_of(tools[0], "function") or tools[0]
    return (field_of(first, "name") if len(tools) == 1 else None) or "tools"


def _kind(request: Any) -> str | None:
    structured = field_of(request, "structured_outputs")
    if kind := next((kind for kind in _KINDS if field_of(structured, kind)), None):
        return kind
    return "language" if (request.model_extra or {}).get("language") else None
