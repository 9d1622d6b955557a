"""How each API writes an error, a keep-alive and our objects."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi.responses import Response

from gadserve.errors import ApiError, Unanswered

Reports = Mapping[int, dict[str, Any]]  # Our objects, by choice.
DONE = "data: [DONE]\n\n"


def event(data: Any, name: str | None = None) -> str:
    """Return one server-sent event. As ASCII, since an error may quote a lone surrogate."""
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n"


class Wire:
    """OpenAI's form. vLLM's objects for it take our fields, so `replies` adds them."""

    keep_alive = ": keep-alive\n\n"
    closed = False  # vLLM's objects drop our fields, so the middleware adds them to the JSON.
    prefills = False  # A last message of the assistant's is one to continue.
    unread: tuple[str, ...] = ()  # Constraints of other APIs, which this one would drop.
    format_field = "response_format"

    def error_response(self, error: ApiError) -> Response:
        headers = {"x-should-retry": "false"} if isinstance(error, Unanswered) else None
        body = json.dumps(self.error_body(error))
        return Response(body, error.status, headers, "application/json")

    def error_body(self, error: ApiError) -> dict[str, Any]:
        return error.body()

    def error_events(self, error: ApiError) -> str:
        return event(self.error_body(error)) + DONE

    def add_reports(self, data: dict[str, Any], reports: Reports) -> None:
        """Put our objects in a whole response, or in an event if it is the one that ends."""
        for choice in data.get("choices") or ():
            if choice.get("finish_reason"):
                choice |= reports.get(choice["index"], {})


class Tokens(Wire):
    closed = True
    unread = ("response_format", "structured_outputs", "tools")
    format_field = "sampling_params.structured_outputs"


class Anthropic(Wire):
    keep_alive = event({"type": "ping"}, "ping")
    closed = prefills = True
    unread = ("output_format", "response_format", "structured_outputs")
    format_field = "output_config.format"

    def error_body(self, error: ApiError) -> dict[str, Any]:
        kind = "api_error" if error.status >= 500 else "invalid_request_error"
        return {"type": "error", "error": error.body()["error"] | {"type": kind}}

    def error_events(self, error: ApiError) -> str:
        return event(self.error_body(error), "error")

    def add_reports(self, data: dict[str, Any], reports: Reports) -> None:
        if data.get("type") in ("message", "message_delta"):
            data |= reports[0]


class Cohere(Wire):
    closed = True
    unread = ("structured_outputs",)

    def error_body(self, error: ApiError) -> dict[str, Any]:
        return dict(error.body()["error"])

    def error_events(self, error: ApiError) -> str:
        delta = {"error": str(error), "finish_reason": "ERROR"}
        return event({"type": "message-end", "delta": delta} | error.body()) + DONE

    def add_reports(self, data: dict[str, Any], reports: Reports) -> None:
        if "finish_reason" in data or data.get("type") == "message-end":
            data |= reports[0]


OPENAI = Wire()
