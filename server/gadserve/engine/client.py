"""vLLM's `generate`, for constrained requests. Every route that generates comes through here."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve import limits, metrics
from gadserve.answer import prefill
from gadserve.answer.choices import Answering
from gadserve.answer.constraints import Constraints
from gadserve.answer.options import Defaults
from gadserve.answer.tally import Tally
from gadserve.answer.task import Ask, Task
from gadserve.engine.call import Call, Rendered, current_call
from gadserve.engine.hooks import around
from gadserve.engine.link import EngineRollouts, Link
from gadserve.engine.observe import Observer
from gadserve.engine.outputs import Outputs
from gadserve.engine.params import refuse_lost_schema, refuse_unsupported, settings_of, spec_of
from gadserve.engine.parsing import is_plain
from gadserve.engine.reasoning import reasoning_of
from gadserve.engine.thinking import EngineModel
from gadserve.engine.wire import KEY
from gadserve.errors import ApiError, LimitExceeded, Unavailable


class Client:
    def __init__(
        self, engine: Any, link: Link, constraints: Constraints, defaults: Defaults
    ) -> None:
        self._engine, self._link, self._constraints, self._defaults = (
            engine,
            link,
            constraints,
            defaults,
        )
        self._active, self._draining = 0, False
        around(engine, "generate", self._generate)
        around(engine, "shutdown", self._drain)

    def _generate(
        self,
        generate: Callable[..., Any],
        prompt: Any,
        sampling_params: SamplingParams,
        request_id: str,
        **arguments: Any,
    ) -> Any:
        params, call = sampling_params, current_call.get()
        if call and call.only_renders:
            call.prompt = prompt
            raise Rendered
        if params.extra_args and KEY in params.extra_args:
            raise ApiError(f"vllm_xargs.{KEY} is reserved. Remove it.", param="vllm_xargs")
        constrained = (
            params.structured_outputs and not params.structured_outputs.all_constraints_none()
        )
        if is_plain.get() or not (constrained or (call and call.ask.tools)):
            if call:
                call.started = True
            return generate(prompt, params, request_id, **arguments)
        call = call or Call(Ask(label=metrics.label("unnamed")))
        first, call.choices = call.choices, call.choices + params.n
        if self._defaults.observe:
            call.started = True
            stock = generate(prompt, params, request_id, **arguments)
            observer = Observer(
                call, params, request_id, self._constraints, self._engine.vllm_config
            )
            return observer.watch(stock, first)
        return self._answer(call, first, prompt, params, request_id, arguments)

    async def _answer(
        self,
        call: Call,
        first: int,
        prompt: Any,
        params: SamplingParams,
        request_id: str,
        arguments: dict[str, Any],
    ) -> AsyncGenerator[Any]:
        tally = Tally(call.ask.label, request_id)
        self._active += 1
        try:
            with tally.request(), self._link.engine(arguments.get("data_parallel_rank")) as rank:
                arguments["data_parallel_rank"] = rank
                answering, outputs = await self._prepare(
                    call, prompt, params, request_id, arguments, tally
                )
                call.scratchpads.append((first, outputs.scratchpads))
                streams = params.output_kind == RequestOutputKind.DELTA
                work = asyncio.create_task(
                    answering.choices(params.n, outputs.send if streams else None)
                )
                work.add_done_callback(lambda _: outputs.queue.put_nowait(None))
                try:
                    if call.streams and not params.prompt_logprobs:  # Opens the stream.
                        yield outputs.output([outputs.piece(0, b"", [], [])], finished=False)
                    while piece := await outputs.queue.get():
                        yield outputs.output([piece], finished=False)
                    choices = await work
                finally:
                    work.cancel()
                pieces = [await outputs.last_piece(*numbered) for numbered in enumerate(choices)]
                for piece, choice in zip(pieces, choices, strict=True):
                    call.reports[first + piece.index] = choice.report
                    if piece.finish_reason == "length":
                        call.cut.add(first + piece.index)
            yield outputs.output(pieces, finished=True)
        except ApiError as error:
            call.error = error
            if not call.streams:
                raise
        finally:
            self._active -= 1

    async def _prepare(
        self,
        call: Call,
        prompt: Any,
        params: SamplingParams,
        request_id: str,
        arguments: dict[str, Any],
        tally: Tally,
    ) -> tuple[Answering, Outputs]:
        if self._draining:
            raise Unavailable("The server is shutting down. Send the request again.")
        ask, config = call.ask, self._engine.vllm_config
        refuse_unsupported(prompt, params)
        if params.n * ask.options.alignment.votes > limits.DRAWS:
            raise LimitExceeded(f"n times votes may be at most {limits.DRAWS}.", param="n")
        spec = spec_of(params.structured_outputs, ask, config, not params.skip_special_tokens)
        task = await Task.prepare(ask, spec, self._constraints)
        if call.parsing.rewritten:
            refuse_lost_schema(call.parsing.constraint, spec)
        built, room = (
            task.constraint.built,
            config.model_config.max_model_len - len(prompt["prompt_token_ids"]),
        )
        params.update_from_tokenizer(self._engine.renderer.tokenizer)
        lora = arguments.get("lora_request")
        scope = json.dumps([lora and lora.lora_name, prompt.get("cache_salt")])
        settings = settings_of(params, task.constraint.key, room, scope, self._defaults.drafts)
        tokenize = partial(self._engine.renderer.tokenizer.encode, add_special_tokens=False)
        settings, fewest = await prefill.begin(
            task, settings, room, self._link.vocabulary, tokenize
        )
        hints = [
            arguments.pop(name, None) for name in ("reasoning_ended", "reasoning_parser_kwargs")
        ]
        reasoning = call.parsing.reasoning or reasoning_of(
            self._engine, call.request, prompt["prompt_token_ids"], *hints
        )
        rollouts = EngineRollouts(self._link, prompt, params, request_id, arguments, built)
        outputs = Outputs(rollouts, settings)
        model = EngineModel(
            *(rollouts, self._engine.renderer.tokenizer, reasoning, ask.options.scratchpad),
            *(settings.max_tokens, room, fewest, outputs.send_thought),
            program=bool(ask.language),
            render=call.render,
            thoughts=call.parsing.thoughts,
        )
        answering = Answering(task, model, settings, self._defaults, tally, params.seed)
        call.started = True
        return answering, outputs

    def _drain(self, shutdown: Callable[..., None], timeout: float | None = None) -> None:
        """A draining engine takes no new rollouts, so let running searches end first."""
        self._draining, deadline = True, time.monotonic() + (timeout or 0)
        while self._active and time.monotonic() < deadline and not _in_event_loop():
            time.sleep(0.05)
        shutdown(timeout=timeout and max(deadline - time.monotonic(), 1))


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
