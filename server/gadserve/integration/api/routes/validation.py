"""Say in words what is wrong with a constrained request that vLLM's own classes refuse."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from vllm.entrypoints.serve.exception_handling.handlers.validation import clean_loc_for_param

from gadserve.errors import reason_of
from gadserve.integration.api.reading.bodies import OUR_FIELDS
from gadserve.integration.hooks import around

_CONSTRAINED = (
    *OUR_FIELDS,
    "response_format",
    "structured_outputs",
    "tools",
    "text",
    "output_config",
)
_MOST_REASONS, _LONGEST_REASON = 3, 300

Handler = Callable[[Request, Exception], Awaitable[Response]]


def install(app: FastAPI) -> None:
    """vLLM adds its handlers after its plugins have had their turn."""

    def add(add_handler: Callable[[Any, Handler], None], kind: Any, handler: Handler) -> None:
        add_handler(kind, partial(_reword, handler) if kind is RequestValidationError else handler)

    around(app, "add_exception_handler", add)


async def _reword(handler: Handler, request: Request, fault: Exception) -> Response:
    assert isinstance(fault, RequestValidationError)
    response = await handler(request, fault)
    if not (isinstance(fault.body, dict) and any(map(fault.body.get, _CONSTRAINED))):
        return response
    body = json.loads(bytes(response.body))
    body["error"]["message"] = " ".join(_reasons(fault)[:_MOST_REASONS])
    return Response(json.dumps(body), response.status_code, media_type="application/json")


def _reasons(fault: RequestValidationError) -> list[str]:
    """A union fails once for each of its branches. The deepest place is the likeliest meant."""
    by_place: dict[str, str] = {}
    for error in sorted(fault.errors(), key=lambda error: -len(error["loc"])):
        steps = clean_loc_for_param(error["loc"]).split(".")[1:]
        place = ".".join(step for step in steps if not step[:1].isupper())  # A branch's class.
        if not any(deeper.startswith(f"{place}.") for deeper in by_place):
            by_place.setdefault(place, reason_of(error)[:_LONGEST_REASON])
    return [f"{place}: {reason}." if place else f"{reason}." for place, reason in by_place.items()]
