"""How a route and the engine's client talk, past vLLM's code between them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gadserve.answer.model import Calls
from gadserve.errors import ApiError
from gadserve.integration.api.parsing import Parsing
from gadserve.request.parsed import ParsedRequest

# From turns of refused calls to the prompt that follows them, if it can be made.
Render = Callable[[list[Calls]], Awaitable[dict[str, Any] | None]]


class Rendered(Exception):
    """Stops a route that was run for its prompt alone."""


@dataclass(frozen=True)
class RouteRequest:
    """What a route tells the engine's client."""

    parsed: ParsedRequest = field(default_factory=ParsedRequest)
    original: Any = None  # vLLM's own object for it.
    streams: bool = False  # Then an error ends the outputs quietly, and the route reports it.
    content: Callable[[str], str] = str  # From a stock output to the text that was constrained.
    render: Render | None = None  # None where the route has no conversation to go on with.
    only_renders: bool = False  # Then `generate` hands back its prompt, and raises `Rendered`.
    echo: str = ""  # A prefill that the caller wants back, before each choice's content.
    as_asked: Mapping[str, Any] = field(default_factory=dict)  # Fields from before a rewrite.


@dataclass
class RouteResult:
    """What the engine's client tells the route. It fills as the answer comes."""

    accepted: asyncio.Event = field(default_factory=asyncio.Event)  # The request is sound.
    error: ApiError | None = None
    choices: int = 0  # Of all the request's prompts so far.
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)  # Our objects, by choice.
    cut: set[int] = field(default_factory=set)  # The choices that ran out of tokens.
    # For each prompt: the index of its first choice, and the scratchpads that are still unsent.
    scratchpads: list[tuple[int, dict[int, str]]] = field(default_factory=list)
    prompt: dict[str, Any] | None = None  # With `only_renders`.

    def take_scratchpads(self) -> dict[int, str]:
        return {first + i: pads.pop(i) for first, pads in self.scratchpads for i in list(pads)}


@dataclass(frozen=True)
class Handover:
    """vLLM's code stands between a route, its parser and the engine's client. This passes it by."""

    request: RouteRequest
    parsing: Parsing = field(default_factory=Parsing)
    result: RouteResult = field(default_factory=RouteResult)


current_handover: ContextVar[Handover | None] = ContextVar("gadserve_handover", default=None)
