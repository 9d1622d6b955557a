"""How a route and the engine's client talk, past vLLM's code between them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gadserve.answer.task import Ask
from gadserve.errors import ApiError


@dataclass
class Call:
    """What a route tells us of its request, and what we tell the route."""

    ask: Ask = field(default_factory=Ask)
    streams: bool = False  # Then an error ends the outputs quietly, and the route reports it.
    content: Callable[[str], str] = str  # From a stock output to the text that was constrained.
    request: Any = None
    choices: int = 0
    started: bool = False  # The request is known to be sound.
    error: ApiError | None = None
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    cut: set[int] = field(default_factory=set)  # The choices that ran out of tokens.
    scratchpads: list[tuple[int, dict[int, str]]] = field(default_factory=list)

    def take_scratchpads(self) -> dict[int, str]:
        return {first + i: pads.pop(i) for first, pads in self.scratchpads for i in list(pads)}


current_call: ContextVar[Call | None] = ContextVar("gadserve_call", default=None)
