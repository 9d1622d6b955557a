"""Free reasoning before the constrained answer: a model's own, or a scratchpad."""

import math
import re
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from gadserve.answer.model import Calls
from gadserve.constraint.markup import Markup
from gadserve.errors import TooFewTokens
from gadserve.integration.api.context import Render
from gadserve.integration.api.generation.free_text import Draw, free_text, reasoned
from gadserve.integration.api.generation.link import EngineRollouts
from gadserve.integration.api.reasoning import Reasoning
from gadserve.rollout.kinds import Scout, Start
from gadserve.rollout.messages import Lesson
from gadserve.rollout.settings import Settings

_RESERVE = 512  # Reasoning leaves a quarter of max_tokens to the answer, up to this many.
_BRIDGE_ROOM = 16  # Tokens, for the words between a scratchpad and its answer.
_PROSE = re.compile(r"\s*(?:[^\W\d]|[#*$\ufffd])")  # A word, or Markdown. A code fence is no prose.


@dataclass
class Thought:
    rollouts: EngineRollouts
    max_tokens: int
    spent: int = 0
    # A model's own reasoning goes to vLLM's parser as part of the output.
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)
    sent: bool = False
    scratchpad: str | None = None


@dataclass
class EngineModel:
    """The `Model` of one request. `reasoning` is given if the model is about to reason."""

    rollouts: EngineRollouts
    tokenizer: Any
    reasoning: Reasoning | None
    scratchpad: int  # The most tokens.
    opening: Settings | None  # With `auto`: those with which to see how the model would begin.
    max_tokens: int
    room: int  # What the context leaves after the prompt.
    fewest: int  # The tokens of the shortest answer.
    send: Callable[[int, Thought], None]
    program: bool  # After "Final answer", a model would write the program's result instead.
    render: Render | None  # None where the route has no conversation to go on with.
    thoughts: set[str]  # Gets the text that the route's parser will see before each answer.
    quiet: bool = False  # An earlier turn has streamed its reasoning, and there is room for one.
    _prompt: str | None = field(default=None, init=False)

    @property
    def thinks(self) -> bool:
        return bool(self.reasoning or self.scratchpad)

    def spell(self, tokens: list[int]) -> bytes:
        return self.rollouts.link.vocabulary.text(tokens)

    def encode(self, text: bytes) -> list[int]:
        return self.rollouts.markup.encode(text)

    def prompt(self) -> str:
        if self._prompt is None:
            tokens = self.rollouts.link.vocabulary.tokens
            shown = (tokens[t] for t in self.rollouts.prompt["prompt_token_ids"] if t < len(tokens))
            self._prompt = b"".join(shown).decode(errors="replace")
        return self._prompt

    async def told(self, turns: list[Calls]) -> "EngineModel | None":
        prompt = await self.render(turns) if self.render else None
        if prompt is None:
            return None
        added = len(prompt["prompt_token_ids"]) - len(self.rollouts.prompt["prompt_token_ids"])
        if (room := self.room - added) < self.fewest:
            return None
        rollouts, max_tokens = replace(self.rollouts, prompt=prompt), min(self.max_tokens, room)
        return replace(self, rollouts=rollouts, room=room, max_tokens=max_tokens, quiet=True)

    def teach(self, settings: Settings, lessons: list[Lesson]) -> None:
        self.rollouts.teach(settings, lessons)

    async def think(self, seed: int, index: int | None) -> Thought:
        streamed, index = index is not None, None if self.quiet else index
        if self.reasoning:
            thought = await self._reason(self.reasoning, seed, index)
        elif self.scratchpad and await self._wants_scratchpad():
            thought = await self._scratch(seed, index)
        else:
            thought = Thought(self.rollouts, self.max_tokens)
        thought.spent += bool(self.opening)
        self.thoughts.add(thought.text)
        thought.sent = streamed
        return thought

    async def _wants_scratchpad(self) -> bool:
        """With `auto`: whether the model's first token is prose that the constraint forbids."""
        if self.opening is None:
            return True
        async with aclosing(self.rollouts.run(self.opening, Start(Scout(math.inf)))) as reports:
            steps = [step async for report, _ in reports for step in report.steps]
        if not steps or steps[0].favourite == steps[0].token:
            return False
        vocabulary, favourite = self.rollouts.link.vocabulary, steps[0].favourite
        has_room = self.room - _BRIDGE_ROOM > self.fewest
        text = self.spell([favourite]).decode(errors="replace")
        return has_room and favourite not in vocabulary.special and bool(_PROSE.match(text))

    async def _scratch(self, seed: int, index: int | None) -> Thought:
        bridge = "\n\nFinal code:\n" if self.program else "\n\nFinal answer:\n"
        closing = self.tokenizer.encode(bridge, add_special_tokens=False)
        limit = self._limit(self.room, len(closing))
        async with aclosing(free_text(self.rollouts, [], seed, limit)) as draws:
            tokens = [draw.token async for draw in draws]
        left = min(self.max_tokens, self.room - len(tokens) - len(closing))
        thought = Thought(self.rollouts.after(tokens + closing), left, len(tokens))
        thought.scratchpad = self.spell(tokens).decode(errors="replace")
        if index is not None:
            self.send(index, thought)
        return thought

    async def _reason(self, reasoning: Reasoning, seed: int, index: int | None) -> Thought:
        thought = Thought(self.rollouts, 0)

        def add(draws: list[Draw]) -> None:
            tokens, logprobs = [d.token for d in draws], [d.logprobs for d in draws]
            thought.tokens += tokens
            thought.logprobs += logprobs
            if index is not None:
                self.send(index, Thought(self.rollouts, 0, tokens=tokens, logprobs=logprobs))

        end, bridge, header = map(self._marks, (reasoning.end, reasoning.bridge, reasoning.header))
        # A caller who asks for a scratchpad leaves the model no choice.
        opening = self._marks(reasoning.opening) if self.scratchpad else []
        limit = self._limit(self.max_tokens, len(opening + end + bridge + header))
        add([Draw(token) for token in opening])
        ended = False
        async with aclosing(reasoned(self.rollouts, reasoning, opening, seed, limit)) as pieces:
            async for piece in pieces:
                add(piece.draws)
                ended = piece.ends
        thought.spent = len(thought.tokens) - len(opening)
        if reasoning.opening and not thought.tokens:
            closing = header
        else:
            closing = ([] if ended else end) + bridge + header
        add([Draw(token) for token in closing])
        thought.text = self.spell(thought.tokens).decode(errors="replace")
        thought.rollouts = self.rollouts.after(thought.tokens)
        thought.max_tokens = self.max_tokens - len(thought.tokens)
        return thought

    def _marks(self, text: str) -> list[int]:
        vocabulary = self.rollouts.link.vocabulary
        return Markup(vocabulary, vocabulary.special_in(text)).encode(text.encode())

    def _limit(self, total: int, marks: int) -> int:
        """Return how many of `total` tokens may be free text, if `marks` go to its markup."""
        if total - marks < self.fewest:
            needed = self.fewest + marks
            raise TooFewTokens(f"Reasoning and an answer need {needed} tokens. Raise max_tokens.")
        reserve = max(self.fewest, min(total // 4, _RESERVE, self.max_tokens))
        budgets = (self.scratchpad or None, self.rollouts.params.thinking_token_budget)
        return min(n for n in (total - reserve - marks, *budgets) if n is not None)
