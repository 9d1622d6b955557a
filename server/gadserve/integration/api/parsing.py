"""What a route's parser and the engine's client tell each other of one request."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gadserve.integration.api.reasoning import Reasoning

# The caller sent no constraint, so any grammar is the parser's own, and vLLM's to apply.
is_plain: ContextVar[bool] = ContextVar("gadserve_plain", default=False)


@dataclass
class Parsing:
    constraint: Any = None  # The caller's own, before any parser has rewritten it.
    rewritten: bool = False  # The parser has put markup of its own around that constraint.
    reasoning: Reasoning | None = None  # Given where vLLM's reasoning parser cannot tell its end.
    prose_header: bytes = b""  # Markup with which the model begins an answer that calls no tool.
    thoughts: set[str] = field(default_factory=set)  # The text before each answer.

    def answer_start(self, output: str) -> int | None:
        """Return where the answer starts in an output, or None while the model still reasons."""
        start = max((len(each) for each in self.thoughts if output.startswith(each)), default=None)
        opening = self.reasoning.opening if self.reasoning else ""
        if start == 0 and opening and output.lstrip().startswith(opening):
            return None  # It was another choice that did without reasoning.
        return start
