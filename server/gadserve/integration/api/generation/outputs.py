"""Turn our answers into the outputs that vLLM's routes expect of its engine."""

import asyncio
import codecs
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace
from vllm.logprobs import Logprob
from vllm.outputs import CompletionOutput, RequestOutput

from gadserve.answer.choices import Choice
from gadserve.answer.streaming import Piece
from gadserve.integration.api.generation.link import EngineRollouts
from gadserve.integration.api.generation.thinking import Thought
from gadserve.rollout.kinds import Score, Start
from gadserve.rollout.settings import Settings
from gadserve.search.tree import Node


class Outputs:
    """The outputs of one call to `generate`. A stream's pieces wait in `queue`."""

    def __init__(self, rollouts: EngineRollouts, settings: Settings) -> None:
        self._rollouts, self._settings = rollouts, settings
        self._vocabulary = rollouts.link.vocabulary
        self.queue: asyncio.Queue[CompletionOutput | None] = asyncio.Queue()
        self.scratchpads: dict[int, str] = {}
        # A token may end within a character.
        self._decoders: dict[int, codecs.IncrementalDecoder] = defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")(errors="replace")
        )

    def send(self, index: int, piece: Piece) -> None:
        if isinstance(piece, bytes):
            tokens, logprobs = self._rollouts.markup.encode(piece), []
        else:
            tokens, logprobs = [n.step.token for n in piece], [n.logprobs for n in piece]
        self.queue.put_nowait(self.piece(index, self._vocabulary.text(tokens), tokens, logprobs))

    def send_thought(self, index: int, thought: Thought) -> None:
        if thought.scratchpad is not None:
            self.scratchpads[index] = thought.scratchpad
        if tokens := thought.tokens:
            self.queue.put_nowait(
                self.piece(index, self._vocabulary.text(tokens), tokens, thought.logprobs)
            )

    def piece(
        self, index: int, text: bytes, tokens: list[int], logprobs: Sequence[Any]
    ) -> CompletionOutput:
        kept = None
        if self._rollouts.params.num_logprobs is not None:
            # The mark that we write to end reasoning is no draw of the model's.
            kept = [
                each or {token: Logprob(0.0)} for token, each in zip(tokens, logprobs, strict=True)
            ]
        total = (
            sum(each[token].logprob for token, each in zip(tokens, kept, strict=True))
            if kept
            else None
        )
        return CompletionOutput(index, self._decoders[index].decode(text), tokens, total, kept)

    async def last_piece(self, index: int, choice: Choice) -> CompletionOutput:
        """Return all of a choice that has not been sent."""
        candidate, thought, ending = choice.candidate, choice.thought, choice.candidate.ending
        assert ending and isinstance(thought, Thought)
        nodes, markup = candidate.nodes, self._rollouts.markup
        text = bytearray(candidate.answer)
        as_drawn = nodes[choice.sent - 1].offset if choice.sent else 0
        del text[: len(choice.sent_text) if choice.sent_text else as_drawn]
        kept, rest = candidate.tokens(markup.encode)
        unsent = [node.step.token for node in nodes[choice.sent : kept]] + rest
        if choice.sent_text or markup.is_misspelt(unsent):
            kept, rest = choice.sent, markup.encode(bytes(text))
        own = nodes[choice.sent : kept]
        tokens, logprobs = [node.step.token for node in own], [node.logprobs for node in own]
        tokens += rest
        logprobs += await self._score(thought, nodes[:kept], rest)
        if not thought.sent:
            text[:0] = self._vocabulary.text(thought.tokens)
            tokens, logprobs = thought.tokens + tokens, thought.logprobs + logprobs
            if thought.scratchpad is not None:
                self.scratchpads[index] = thought.scratchpad
        piece = self.piece(index, bytes(text), tokens, logprobs)
        piece.text += self._decoders[index].decode(b"", final=True)
        piece.finish_reason = "stop" if candidate.is_whole else "length"
        return piece

    def output(self, pieces: list[CompletionOutput], finished: bool) -> RequestOutput:
        rollouts, first = self._rollouts, self._rollouts.first.output
        return RequestOutput(
            rollouts.request_id,
            first.prompt if first else rollouts.prompt.get("prompt"),
            rollouts.prompt["prompt_token_ids"],
            first.prompt_logprobs if first else None,
            pieces,
            finished,
            metrics=first.metrics if first else None,
            lora_request=rollouts.arguments.get("lora_request"),
            num_cached_tokens=first.num_cached_tokens if first else None,
        )

    async def _score(self, thought: Thought, before: list[Node], tokens: list[int]) -> list[Any]:
        """A closing or an edit is written without the model, so ask for its log-probabilities."""
        if not tokens or self._rollouts.params.num_logprobs is None:
            return [None] * len(tokens)
        start = Start(Score(tokens), [node.step.token for node in before])
        settings = replace(self._settings, max_tokens=thought.max_tokens)
        async with aclosing(thought.rollouts.run(settings, start)) as reports:
            scored = [each async for _, logprobs in reports for each in logprobs]
        return [*scored, *[None] * (len(tokens) - len(scored))]
