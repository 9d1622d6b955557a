"""Free reasoning before the constrained answer: a model's own, or a scratchpad."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve.answer.model import Calls
from gadserve.engine.call import Render
from gadserve.engine.link import EngineRollouts
from gadserve.errors import TooFewTokens
from gadserve.rollout.messages import Lesson
from gadserve.rollout.settings import Settings

_RESERVE = 512  # Reasoning leaves a quarter of max_tokens to the answer, up to this many.
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "logit_bias", "bad_words", "allowed_token_ids"),
    *(
        "presence_penalty",
        "frequency_penalty",
        "repetition_penalty",
        "logprobs",
        "logprob_token_ids",
    ),
)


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
    """The `Model` of one request. `reasoner` is vLLM's parser, if the model is about to reason."""

    rollouts: EngineRollouts
    tokenizer: Any
    reasoner: Any
    scratchpad: int
    max_tokens: int
    room: int  # What the context leaves after the prompt.
    fewest: int  # The tokens of the shortest answer.
    send: Callable[[int, Thought], None]
    program: bool  # After "Final answer", a model would write the program's result instead.
    render: Render | None  # None where the route has no conversation to go on with.
    quiet: bool = False  # An earlier turn has streamed its reasoning, and there is room for one.
    _prompt: str | None = field(default=None, init=False)

    @property
    def thinks(self) -> bool:
        return bool(self.reasoner or self.scratchpad)

    def spell(self, tokens: list[int]) -> bytes:
        return self.rollouts.link.vocabulary.text(tokens)

    def encode(self, text: bytes) -> list[int]:
        return self.rollouts.link.vocabulary.encode(text)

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
        thought = Thought(self.rollouts, self.max_tokens)
        if not self.thinks:
            return thought
        streamed, index = index is not None, None if self.quiet else index
        bridge = "\n\nFinal code:\n" if self.program else "\n\nFinal answer:\n"
        mark = (self.reasoner.reasoning_end_str or "") if self.reasoner else bridge
        closing = self.tokenizer.encode(mark, add_special_tokens=False)
        total = self.max_tokens if self.reasoner else self.room
        reserve = max(self.fewest, min(total // 4, _RESERVE, self.max_tokens))
        if total - len(closing) < self.fewest:
            needed = self.fewest + len(closing)
            raise TooFewTokens(f"Reasoning and an answer need {needed} tokens. Raise max_tokens.")
        budgets = (self.scratchpad or None, self.rollouts.params.thinking_token_budget)
        limit = min(n for n in (total - reserve - len(closing), *budgets) if n is not None)
        ended = limit > 0 and await self._reason(thought, seed, limit, index)
        tokens = [*thought.tokens, *(() if ended else closing)]
        thought.rollouts, thought.spent = self.rollouts.after(tokens), len(thought.tokens)
        thought.max_tokens = min(self.max_tokens, total - len(tokens))
        if not self.reasoner:
            scratchpad = self.spell(thought.tokens).decode(errors="replace")
            thought = Thought(
                thought.rollouts, thought.max_tokens, thought.spent, scratchpad=scratchpad
            )
            last = thought
        else:
            last = Thought(self.rollouts, 0, tokens=tokens[len(thought.tokens) :])
            last.logprobs = [None] * len(last.tokens)
            thought.tokens, thought.text = tokens, self.spell(tokens).decode(errors="replace")
            thought.logprobs += last.logprobs
        if index is not None:
            self.send(index, last)
        thought.sent = streamed
        return thought

    async def _reason(self, thought: Thought, seed: int, limit: int, index: int | None) -> bool:
        """Generate freely. Return whether the model ended its reasoning by itself."""
        rollouts = self.rollouts
        params = SamplingParams(
            max_tokens=limit,
            seed=seed if rollouts.params.seed is not None else None,
            output_kind=RequestOutputKind.DELTA,
            **{name: getattr(rollouts.params, name) for name in _SAMPLING},
        )
        context = list(rollouts.prompt["prompt_token_ids"])
        async with aclosing(rollouts.generate((), params)) as outputs:
            async for output in outputs:
                piece, ended, made = Thought(rollouts, 0), False, output.outputs[0]
                for position, token in enumerate(made.token_ids):
                    if ended or token in rollouts.link.vocabulary.stops:
                        break
                    context.append(token)
                    piece.tokens.append(token)
                    piece.logprobs.append(made.logprobs[position] if made.logprobs else None)
                    ended = self.reasoner and self.reasoner.is_reasoning_end_streaming(
                        context, [token]
                    )
                thought.tokens += piece.tokens
                thought.logprobs += piece.logprobs
                if self.reasoner and index is not None:
                    self.send(index, piece)
                if ended:
                    return True
        return False
