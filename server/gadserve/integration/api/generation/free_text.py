"""Let the model write without a constraint: a scratchpad, or its own reasoning up to its end."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve.integration.api.generation.link import EngineRollouts
from gadserve.integration.api.reasoning import Reasoning

_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "logit_bias", "bad_words", "allowed_token_ids"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("logprobs", "logprob_token_ids"),
)


class Draw(NamedTuple):
    token: int
    logprobs: Any = None  # None also for a token that the server wrote.


class Piece(NamedTuple):
    draws: list[Draw]
    ends: bool = False  # It completes the mark that ends the reasoning.


async def free_text(
    rollouts: EngineRollouts, prefix: list[int], seed: int, limit: int
) -> AsyncGenerator[Draw]:
    """Yield up to `limit` tokens, until the model ends its turn."""
    if limit <= 0:
        return
    params = SamplingParams(
        max_tokens=limit,
        seed=seed if rollouts.params.seed is not None else None,
        output_kind=RequestOutputKind.DELTA,
        **{name: getattr(rollouts.params, name) for name in _SAMPLING},
    )
    async with aclosing(rollouts.generate(prefix, params)) as outputs:
        async for output in outputs:
            made = output.outputs[0]
            for position, token in enumerate(made.token_ids):
                if token in rollouts.link.vocabulary.stops:
                    return
                yield Draw(token, made.logprobs[position] if made.logprobs else None)


async def reasoned(
    rollouts: EngineRollouts, reasoning: Reasoning, prefix: list[int], seed: int, limit: int
) -> AsyncGenerator[Piece]:
    """Yield the model's reasoning. Where that is optional and it does without, yield nothing."""
    tokens, context = (
        rollouts.link.vocabulary.tokens,
        [*rollouts.prompt["prompt_token_ids"], *prefix],
    )
    opening, end = b"" if prefix else reasoning.opening.encode(), reasoning.end.encode()
    held, tail = list[Draw](), b""
    async with aclosing(free_text(rollouts, prefix, seed, limit)) as draws:
        async for draw in draws:
            held.append(draw)
            context.append(draw.token)
            tail = (tail if opening else tail[-len(end) :]) + tokens[draw.token]
            if opening and not tail.lstrip().startswith(opening):
                if opening.startswith(tail.lstrip()):
                    continue
                return
            opening, is_marked = b"", end in tail
            ends = reasoning.has_ended(context, [draw.token]) if reasoning.has_ended else is_marked
            if ends and not is_marked:
                return  # The start of a tool call ends it too, and belongs to the answer.
            yield Piece(held, ends)
            if ends:
                return
            held = []
