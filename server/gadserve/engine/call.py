"""How a route and the engine's client talk, past vLLM's code between them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gadserve.answer.model import Calls
from gadserve.answer.task import Ask
from gadserve.engine.parsing import Parsing
from gadserve.errors import ApiError

# From turns of refused calls to the prompt that follows them, if it can be made.
Render = Callable[[list[Calls]], Awaitable[dict[str, Any] | None]]


class Rendered(Exception):
    """Stops a route that was run for its prompt alone."""


@dataclass
class Call:
    """What a route tells us of its request, and what we tell the route."""

    ask: Ask = field(default_factory=Ask)
    streams: bool = False  # Then an error ends the outputs quietly, and the route reports it.
    content: Callable[[str], str] = str  # From a stock output to the text that was constrained.
    request: Any = None
    render: Render | None = None
    only_renders: bool = False  # Then `generate` leaves its prompt here, and raises `Rendered`.
    prompt: dict[str, Any] | None = None
    choices: int = 0
    start: asyncio.Event = field(default_factory=asyncio.Event)
    error: ApiError | None = None
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    cut: set[int] = field(default_factory=set)  # The choices that ran out of tokens.
    scratchpads: list[tuple[int, dict[int, str]]] = field(default_factory=list)
    parsing: Parsing = field(default_factory=Parsing)
    echo: str = ""  # A prefill that the caller wants back, before each choice's content.
    asked: dict[str, Any] = field(default_factory=dict)  # Fields as they were before a rewrite.

    @property
    def started(self) -> bool:
        """Whether the request is known to be sound."""
        return self.start.is_set()

    @started.setter
    def started(self, started: bool) -> None:
        if started:
            self.start.set()

    def take_scratchpads(self) -> dict[int, str]:
        return {first + i: pads.pop(i) for first, pads in self.scratchpads for i in list(pads)}


current_call: ContextVar[Call | None] = ContextVar("gadserve_call", default=None)
