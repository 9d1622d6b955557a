"""Stands where vLLM's engine client does, over an engine core in this process."""

import asyncio
import heapq
import itertools
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from gadserve.answer.constraints import Constraints
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Built, Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import Unanswered
from gadserve.integration.api.context import Handover, RouteRequest, current_handover
from gadserve.integration.api.generation.client import Client
from gadserve.integration.api.generation.link import Link
from gadserve.request.options import Defaults
from msgspec import structs
from vllm.sampling_params import SamplingParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest
from vllm.v1.engine.core import EngineCore
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

from loadtest.pace.clock import Clock
from loadtest.pace.loads import NONCE, Request

_SLEEP_SECONDS = 0.001  # vLLM's, after a step that ran no model.


class Inline(ThreadPoolExecutor):
    """Runs a thread's job at once, so that its time counts for the request that waits for it."""

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = Future[Any]()
        try:
            future.set_result(job(*args, **kwargs))
        except Exception as fault:
            future.set_exception(fault)
        return future


class RememberingSandbox(Sandbox):
    """A schema that differs only by its nonce takes the time of its first compile again."""

    def __init__(self, vocabulary: Vocabulary, clock: Clock) -> None:
        super().__init__(vocabulary)
        self._clock, self._built = clock, dict[Spec, tuple[Built, float]]()
        self._turn = asyncio.Lock()  # So that no compile is timed while it waits for a core.

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting) or self._turn.locked()

    async def build(self, spec: Spec) -> Built:
        spec = structs.replace(spec, source=NONCE.sub("", spec.source))
        async with self._turn:
            if spec not in self._built:
                began = time.perf_counter()
                self._built[spec] = await super().build(spec), time.perf_counter() - began
        built, seconds = self._built[spec]
        self._clock.charge(seconds)
        return built


class Frontend:
    """`clock` is the engine's. The API's work for a request delays that request alone."""

    def __init__(self, core: EngineCore, clock: Clock) -> None:
        self.core, self.clock, self.api = core, clock, Clock()
        self.vllm_config = config = core.vllm_config
        self.renderer = SimpleNamespace(tokenizer=cached_tokenizer_from_config(config.model_config))
        self.output_processor = SimpleNamespace(process_outputs=lambda outputs: None)
        self.sandbox: RememberingSandbox | None = None
        self.tokens = 0  # That the engine has generated.
        self.tokens_by_answer: Counter[str] = Counter()
        self._arrivals: list[tuple[float, int, Any]] = []
        self._numbers = itertools.count()
        self._queues: dict[str, asyncio.Queue[EngineCoreOutput]] = {}
        self._cached: dict[str, int] = {}
        self._encoder, self._decoder = MsgpackEncoder(), MsgpackDecoder(EngineCoreRequest)

    async def install(self, vocabulary: Vocabulary, defaults: Defaults) -> None:
        """Put gadserve's API side in front of `generate`."""
        self.sandbox = RememberingSandbox(vocabulary, self.api)
        await self.sandbox.start()
        Client(self, Link(self, vocabulary), Constraints(self.sandbox), defaults, None)

    async def answer(self, request: Request, name: str, number: int | None) -> str | None:
        """Return the text, or None for a refusal."""
        is_ours = self.sandbox and request.case.constraint
        parsed = await request.parsed() if is_ours else None
        current_handover.set(Handover(RouteRequest(parsed)) if parsed else None)
        prompt = {"type": "token", "prompt_token_ids": request.prompt(number)}
        params, tokens = request.params(parsed, number or 0), list[int]()
        try:
            async for output in self.generate(prompt, params, name):
                tokens += output.outputs[0].token_ids
        except Unanswered:
            return None
        text: str = self.renderer.tokenizer.decode(tokens)
        return text.removesuffix(self.renderer.tokenizer.eos_token)

    async def generate(
        self, prompt: Any, params: SamplingParams, name: str, **_: Any
    ) -> AsyncGenerator[Any]:
        tokens = prompt["prompt_token_ids"]
        params.update_from_generation_config({}, self.renderer.tokenizer.eos_token_id)
        if params.structured_outputs:
            params.structured_outputs._backend = "xgrammar"
        request = EngineCoreRequest(name, tokens, None, params, None, 0.0, None, None, None)
        self._send(self._encoder.encode(request))
        queue = self._queues[name] = asyncio.Queue()
        output = None
        try:
            while not (output and output.finished):
                output = await queue.get()
                if output.prefill_stats:
                    self._cached[name] = output.prefill_stats.num_cached_tokens
                reason = output.finish_reason and str(output.finish_reason)
                piece = SimpleNamespace(
                    token_ids=output.new_token_ids, finish_reason=reason, logprobs=None
                )
                yield SimpleNamespace(
                    outputs=[piece],
                    prompt_token_ids=tokens,
                    num_cached_tokens=self._cached.get(name),
                    **dict.fromkeys(("prompt", "prompt_logprobs", "metrics")),
                )
        finally:
            del self._queues[name]
            self._cached.pop(name, None)
            if not (output and output.finished):
                self._send(name)

    def shutdown(self, timeout: float | None = None) -> None:
        """`Client` wraps it."""

    async def step(self) -> None:
        """Do one turn of vLLM's busy loop, and hand out what comes of it."""
        core, clock = self.core, self.clock
        if not (core.scheduler.has_requests() or core.batch_queue):
            clock.wait_until(self._arrivals[0][0])
        with clock.running():
            while self._arrivals and self._arrivals[0][0] <= clock.now:
                self._admit(heapq.heappop(self._arrivals)[2])
            by_client, executed = core.step_fn()
            core.post_step(executed)
            for outputs in (by_client or {}).values():
                self._encoder.encode(outputs)
        sent = clock.now
        if not executed and core.scheduler.has_requests():
            clock.wait_until(sent + _SLEEP_SECONDS)
        for outputs in (by_client or {}).values():
            for output in outputs.outputs:
                await self.deliver(output, sent)

    async def drain(self) -> None:
        await self.settle(self.clock.now)
        while self._arrivals or self.core.scheduler.has_requests() or self.core.batch_queue:
            await self.step()

    async def deliver(self, output: EngineCoreOutput, moment: float) -> None:
        self.tokens += len(output.new_token_ids)
        self.tokens_by_answer[output.request_id.partition("-")[0]] += len(output.new_token_ids)
        has_news = output.finished or output.kv_transfer_params
        self.output_processor.process_outputs([output])
        if (queue := self._queues.get(output.request_id)) is not None:
            queue.put_nowait(output)
            if has_news:
                await self.settle(moment)

    async def settle(self, moment: float) -> None:
        """Let the API's side run from this moment on, until all of it waits for the engine."""
        loop: Any = asyncio.get_running_loop()
        self.api.price = self.clock.price
        self.api.set(moment)
        with self.api.running():
            await asyncio.sleep(0)
            while loop._ready or (self.sandbox and self.sandbox.is_busy):
                with self.api.running(bool(loop._ready)):
                    await asyncio.sleep(0 if loop._ready else 0.001)

    def _send(self, message: Any) -> None:
        heapq.heappush(self._arrivals, (self.api.now, next(self._numbers), message))

    def _admit(self, message: Any) -> None:
        if isinstance(message, str):
            self.core.abort_requests([message])
        else:
            self.core.add_request(*self.core.preprocess_add_request(self._decoder.decode(message)))
