"""An engine core whose model copies a script. The rollouts, masks and sampler are the real ones."""

import asyncio
from collections.abc import Sequence
from types import SimpleNamespace

import msgspec
import numpy as np
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.integration.wire import KEY
from gadserve.rollout.messages import RolloutRequest
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason

from loadtest.harness.offline import Engine

_LONGEST_TOKEN = 48
_CLOSERS = (b"}", b"]", b'"', b",")


class Script:
    """A model that goes on from the longest end of its own text that the script holds."""

    def __init__(
        self, vocabulary: Vocabulary, tokenizer, text: str, then: str = "", spelt: str = ""
    ) -> None:
        """The turn ends before `then`. In `spelt`, its last part, markup is ordinary tokens."""
        self._vocabulary, self._text = vocabulary, f"{text}\0{then}".encode()
        added = (token for word, token in tokenizer.get_added_vocab().items() if word[0] == "<")
        marks = {*vocabulary.special, *added}
        self.stop = tokenizer.eos_token_id
        self._special = {
            vocabulary.tokens[t]: t for t in marks if vocabulary.tokens[t] in self._text
        }
        self._spelt = len(spelt.encode())
        self.prompt: int | None = None  # Its length, known from the first request.

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        vocabulary = self._vocabulary
        rest = self._rest(vocabulary.text(tokens[self.prompt :])).partition(b"\0")[0]
        special = self._special if len(rest) > self._spelt else {}
        logits = np.full(vocabulary.size, -60, np.float32)
        logits[[vocabulary.ids[closer] for closer in _CLOSERS]] = -30 - np.arange(len(_CLOSERS))
        logits[self.stop] = -25 if rest else 0
        marks = (rest.find(mark) for mark in special)
        plain = min((at for at in marks if at >= 0), default=len(rest))
        heads = [rest[:size] for size in range(min(plain, _LONGEST_TOKEN), 0, -1)]
        fitting = [vocabulary.ids[head] for head in heads if head in vocabulary.ids]
        fitting += [token for mark, token in special.items() if rest.startswith(mark)]
        logits[fitting] = [0, *[-15] * len(fitting)][: len(fitting)]
        return logits

    def _rest(self, written: bytes) -> bytes:
        if self._text.startswith(written):
            return self._text[len(written) :]
        ends = (written[start:] for start in range(len(written) + 1))
        known = next(end for end in ends if end in self._text)
        return self._text[self._text.rindex(known) + len(known) :]


class ScriptedCore:
    """Stands where vLLM's client to the engine's process does."""

    def __init__(self) -> None:
        self.resources = SimpleNamespace(engine_dead=False)
        self.engine_ranks_managed = [0]
        self.script: Script | None = None
        self.next_turn: Script | None = None  # For when the model is told of a refusal.
        self.requests = []  # Those since the script was given.
        self._outputs, self._running = asyncio.Queue(), {}

    def load(self, vocabulary: Vocabulary, tokenizer) -> None:
        self.engine, self._tokenizer = Engine(vocabulary), tokenizer

    def will_write(self, text: str, **how) -> None:
        self.script = Script(self.engine.vocabulary, self._tokenizer, text, **how)
        self.next_turn, self.requests = None, []

    async def add_request_async(self, request) -> None:
        self.requests.append(request)
        if self.next_turn and b"refused" in self.engine.vocabulary.text(request.prompt_token_ids):
            self.script, self.next_turn = self.next_turn, None
        self.script.prompt = self.script.prompt or len(request.prompt_token_ids)
        self._running[request.request_id] = asyncio.create_task(self._run(request))

    async def abort_requests_async(self, keys) -> None:
        for key in keys:
            if task := self._running.pop(key, None):
                task.cancel()

    async def get_output_async(self) -> EngineCoreOutputs:
        if isinstance(output := await self._outputs.get(), Exception):
            raise output
        return EngineCoreOutputs(outputs=[output])

    async def collective_rpc_async(self, *args) -> list:
        """There are no workers to put the sampler into."""
        return []

    def shutdown(self, timeout=None) -> None:
        """There is no process to end."""

    async def _run(self, request) -> None:
        is_rollout = KEY in (request.sampling_params.extra_args or ())
        try:
            async for output in (self._rollout if is_rollout else self._greedy)(request):
                self._outputs.put_nowait(output)
                await asyncio.sleep(0)
        except Exception as fault:
            self._outputs.put_nowait(fault)

    async def _rollout(self, request):
        ticket, _, encoded, _, supplies = request.sampling_params.extra_args[KEY]
        rollout, script = msgspec.msgpack.decode(encoded, type=RolloutRequest), self.script
        prompt = request.prompt_token_ids[
            : len(request.prompt_token_ids) - len(rollout.start.prefix)
        ]
        reports = self.engine.run(
            rollout, lambda tokens: script.logits([*prompt, *tokens]), supplies
        )
        async for report in reports:
            yield EngineCoreOutput(
                request.request_id,
                [step.token for step in report.steps],
                finish_reason=FinishReason.STOP if report.ending else None,
                kv_transfer_params={KEY: (ticket, msgspec.msgpack.encode(report))},
            )

    async def _greedy(self, request):
        tokens, script = list(request.prompt_token_ids), self.script
        for left in reversed(range(request.sampling_params.max_tokens)):
            tokens.append(int(script.logits(tokens).argmax()))
            stops = tokens[-1] in self.engine.vocabulary.stops
            reason = FinishReason.STOP if stops else None if left else FinishReason.LENGTH
            yield EngineCoreOutput(request.request_id, tokens[-1:], finish_reason=reason)
            if stops:
                return
