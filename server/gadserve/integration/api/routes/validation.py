"""Say in words what is wrong with a constrained request that vLLM's own classes refuse."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response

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
_TYPES = ("str", "int", "float", "bool")
_LONGEST_REASON = 300

Step = str | int
Error = Mapping[str, Any]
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
    body["error"]["message"] = _message(_likeliest(fault.errors()))
    return Response(json.dumps(body), response.status_code, media_type="application/json")


def _likeliest(errors: Sequence[Error]) -> Error:
    """A union fails once for each of its branches. The one meant has the right tag."""
    by_branch: dict[tuple[Step, ...], list[Error]] = defaultdict(list)
    for error in errors:
        by_branch[tuple(filter(_is_branch, error["loc"]))].append(error)

    def distance(own: list[Error]) -> tuple[bool, int]:
        return any(error["type"] == "literal_error" for error in own), len(own)

    return min(by_branch.values(), key=distance)[0]


def _is_branch(step: Step) -> bool:
    """Pydantic names a branch for its class or type."""
    return isinstance(step, str) and (step[:1].isupper() or "[" in step or step in _TYPES)


def _message(error: Error) -> str:
    place = ".".join(str(step) for step in error["loc"][1:] if not _is_branch(step))
    reason = reason_of(error)[:_LONGEST_REASON]
    return f"{place[:_LONGEST_REASON]}: {reason}." if place else f"{reason}."
