"""vLLM's routes that run the model or prepare a run, and what we do to each one's body."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gadserve.gateway import bodies, custom_tools
from gadserve.gateway.wires import OPENAI, Anthropic, Cohere, Tokens, Wire


class Route(NamedTuple):
    wire: Wire = OPENAI
    steps: tuple[Callable[[dict[str, Any]], None], ...] = ()  # Each changes or refuses the body.
    always: bool = False  # Else only a body that `bodies.may_need_rewriting` is parsed.


_CHAT = Route(steps=(bodies.lift_schema, bodies.narrow_tools))
_RENDER = (bodies.lift_schema, bodies.refuse_unrendered)
_SCORING = Route(steps=(bodies.refuse_constraints,), always=True)

ROUTES = {
    "/v1/chat/completions": _CHAT,
    "/v1/chat/completions/batch": Route(steps=(bodies.lift_schema,)),
    "/v1/completions": Route(steps=(bodies.lift_schema,)),
    "/v1/responses": Route(steps=(bodies.lift_schema, custom_tools.hide_grammars)),
    "/v1/messages": Route(Anthropic()),
    "/v1/messages/count_tokens": Route(Anthropic(), (bodies.refuse_describe,), always=True),
    "/v1/grammars/check": _CHAT,
    "/invocations": _CHAT,
    "/inference/v1/generate": Route(Tokens()),
    "/cohere/v2/chat": Route(Cohere()),
    "/v1/chat/completions/render": Route(OPENAI, _RENDER, always=True),
    "/v1/completions/render": Route(OPENAI, _RENDER, always=True),
    "/v1/responses/render": Route(OPENAI, _RENDER, always=True),
    "/v1/messages/render": Route(Anthropic(), _RENDER, always=True),
    "/cohere/v2/chat/render": Route(Cohere(), _RENDER, always=True),
    "/generative_scoring": _SCORING,
    "/v1/systemone": _SCORING,
    "/v1/decisions": _SCORING,
}


def route_of(method: str, path: str) -> Route | None:
    if method == "GET" and path.startswith("/v1/responses/"):
        return Route()  # It may follow the stream of a response in the background.
    return ROUTES.get(path) if method == "POST" else None
