"""The marks around a model's reasoning, and how to tell that it has ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vllm.reasoning import ReasoningParserManager


@dataclass(frozen=True)
class Reasoning:
    end: str
    opening: str = ""  # Given where reasoning is optional: the model then starts with this.
    bridge: str = ""  # What follows the end.
    header: str = ""  # What stands before the answer, with or without reasoning.
    # From all tokens so far and the newest ones. Without it, the text of `end` is looked for.
    has_ended: Callable[[Sequence[int], list[int]], bool] | None = None


def reasoning_of(
    engine: Any, request: Any, prompt: list[int], ended: bool | None, kwargs: dict[str, Any] | None
) -> Reasoning | None:
    """Ask vLLM's reasoning parser whether the model reasons before it answers.

    `ended` and `kwargs` are what the route passed to `generate` for that parser.
    """
    if not getattr(request, "include_reasoning", True):
        ended = (
            None  # vLLM takes hidden reasoning for none, but then files the answer as reasoning.
        )
    name = engine.vllm_config.structured_outputs_config.reasoning_parser
    if ended or not name or kwargs is None:
        return None
    parser = ReasoningParserManager.get_reasoning_parser(name)(engine.renderer.tokenizer, **kwargs)
    if ended is None and parser.is_reasoning_end(prompt):
        return None
    return Reasoning(parser.reasoning_end_str or "", has_ended=parser.is_reasoning_end_streaming)
