"""vLLM's `generate`, for constrained requests. Every route that generates comes through here."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve import limits, metrics
from gadserve.answer import prefill
from gadserve.answer.choices import Answering
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.constraints import Constraints
from gadserve.answer.failure_log import FailureLog
from gadserve.answer.tally import Tally
from gadserve.errors import ApiError, LimitExceeded, Unavailable
from gadserve.integration.api.context import Handover, Rendered, RouteRequest, current_handover
from gadserve.integration.api.generation.link import EngineRollouts, Link
from gadserve.integration.api.generation.observe import Observer
from gadserve.integration.api.generation.outputs import Outputs
from gadserve.integration.api.generation.thinking import EngineModel
from gadserve.integration.api.params import refuse_lost_schema, refuse_unsupported, settings_of
from gadserve.integration.api.parsing import is_plain
from gadserve.integration.api.reasoning import reasoning_of
from gadserve.integration.hooks import around, require
from gadserve.integration.wire import KEY
from gadserve.request.options import Defaults
from gadserve.request.parsed import ParsedRequest
from gadserve.request.specs import spec_of
from gadserve.rollout.settings import Sampling, Settings


class Client:
    def __init__(
        self,
        engine: Any,
        link: Link,
        constraints: Constraints,
        defaults: Defaults,
        failure_log: FailureLog | None,
    ) -> None:
        self._engine, self._link, self._constraints, self._defaults = (
            engine,
            link,
            constraints,
            defaults,
        )
        self._failure_log, self._active, self._draining = failure_log, 0, False
        require("engine client", engine)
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
        params, handover = sampling_params, current_handover.get()
        if handover and handover.request.only_renders:
            handover.result.prompt = prompt
            raise Rendered
        if params.extra_args and KEY in params.extra_args:
            raise ApiError(f"vllm_xargs.{KEY} is reserved. Remove it.", param="vllm_xargs")
        constrained = (
            params.structured_outputs and not params.structured_outputs.all_constraints_none()
        )
        if is_plain.get() or not (constrained or (handover and handover.request.parsed.tools)):
            if handover:
                handover.result.accepted.set()
            return generate(prompt, params, request_id, **arguments)
        handover = handover or Handover(RouteRequest(ParsedRequest(label=metrics.label("unnamed"))))
        first, handover.result.choices = handover.result.choices, handover.result.choices + params.n
        if self._defaults.observe:
            handover.result.accepted.set()
            stock = generate(prompt, params, request_id, **arguments)
            observer = Observer(
                handover,
                params,
                self._tally(handover.request.parsed, request_id),
                self._constraints,
                self._engine.vllm_config,
            )
            return observer.watch(stock, first)
        return self._answer(handover, first, prompt, params, request_id, arguments)

    def _tally(self, parsed: ParsedRequest, request_id: str) -> Tally:
        asked = parsed.sources.messages.get("user") or [""]
        return Tally(parsed.label, request_id, self._failure_log, asked[-1])

    async def _answer(
        self,
        handover: Handover,
        first: int,
        prompt: Any,
        params: SamplingParams,
        request_id: str,
        arguments: dict[str, Any],
    ) -> AsyncGenerator[Any]:
        tally = self._tally(handover.request.parsed, request_id)
        self._active += 1
        try:
            with tally.request(), self._link.engine(arguments.get("data_parallel_rank")) as rank:
                arguments["data_parallel_rank"] = rank
                answering, outputs = await self._prepare(
                    handover, prompt, params, request_id, arguments, tally
                )
                handover.result.scratchpads.append((first, outputs.scratchpads))
                streams = params.output_kind == RequestOutputKind.DELTA
                work = asyncio.create_task(
                    answering.choices(params.n, outputs.send if streams else None)
                )
                work.add_done_callback(lambda _: outputs.queue.put_nowait(None))
                try:
                    if handover.request.streams and not params.prompt_logprobs:  # Opens the stream.
                        yield outputs.output([outputs.piece(0, b"", [], [])], finished=False)
                    while piece := await outputs.queue.get():
                        yield outputs.output([piece], finished=False)
                    choices = await work
                finally:
                    work.cancel()
                pieces = [await outputs.last_piece(*numbered) for numbered in enumerate(choices)]
                for piece, choice in zip(pieces, choices, strict=True):
                    handover.result.reports[first + piece.index] = choice.report
                    if piece.finish_reason == "length":
                        handover.result.cut.add(first + piece.index)
            yield outputs.output(pieces, finished=True)
        except ApiError as error:
            handover.result.error = error
            if not handover.request.streams:
                raise
        finally:
            self._active -= 1

    async def _prepare(
        self,
        handover: Handover,
        prompt: Any,
        params: SamplingParams,
        request_id: str,
        arguments: dict[str, Any],
        tally: Tally,
    ) -> tuple[Answering, Outputs]:
        if self._draining:
            raise Unavailable("The server is shutting down. Send the request again.")
        refuse_unsupported(prompt, params)
        compiled, engine = await self._compile(handover, params), self._engine
        tokens, tokenizer = prompt["prompt_token_ids"], engine.renderer.tokenizer
        room = engine.vllm_config.model_config.max_model_len - len(tokens)

        params.update_from_tokenizer(tokenizer)
        lora = arguments.get("lora_request")
        scope = json.dumps([lora and lora.lora_name, prompt.get("cache_salt")])
        settings = settings_of(params, compiled.constraint.key, room, scope, self._defaults.drafts)
        tokenize = partial(tokenizer.encode, add_special_tokens=False)
        vocabulary = self._link.vocabulary
        settings, fewest = await prefill.begin(compiled, settings, room, vocabulary, tokenize)

        # These are for vLLM's own grammars, so no rollout may carry them.
        ended = arguments.pop("reasoning_ended", None)
        parser_kwargs = arguments.pop("reasoning_parser_kwargs", None)
        reasoning = handover.parsing.reasoning or reasoning_of(
            engine, handover.request.original, tokens, ended, parser_kwargs
        )
        built, indexes = compiled.constraint.built, compiled.indexes
        rollouts = EngineRollouts(self._link, prompt, params, request_id, arguments, built, indexes)
        outputs = Outputs(rollouts, settings)
        scratchpad, opening = _scratchpad(compiled, settings, reasons=reasoning is not None)
        model = EngineModel(
            rollouts,
            tokenizer,
            reasoning,
            scratchpad=scratchpad,
            opening=opening,
            max_tokens=settings.max_tokens,
            room=room,
            fewest=fewest,
            send=outputs.send_thought,
            program=bool(compiled.parsed.language),
            render=handover.request.render,
            thoughts=handover.parsing.thoughts,
        )
        answering = Answering(compiled, model, settings, self._defaults, tally, params.seed)
        handover.result.accepted.set()
        return answering, outputs

    async def _compile(self, handover: Handover, params: SamplingParams) -> CompiledRequest:
        """The constraint is read from `params`, where the route's parser has had its say."""
        parsed, parsing = handover.request.parsed, handover.parsing
        if params.n * parsed.options.alignment.votes > limits.DRAWS:
            raise LimitExceeded(f"n times votes may be at most {limits.DRAWS}.", param="n")
        if parsed.tools:
            parsed = replace(parsed, tools=replace(parsed.tools, prose_header=parsing.prose_header))
        switches = self._engine.vllm_config.structured_outputs_config
        spec = spec_of(params.structured_outputs, parsed, switches, not params.skip_special_tokens)
        compiled = await CompiledRequest.prepare(parsed, spec, self._constraints)
        if parsing.rewritten:
            refuse_lost_schema(parsing.constraint, spec)
        return compiled

    def _drain(self, shutdown: Callable[..., None], timeout: float | None = None) -> None:
        """A draining engine takes no new rollouts, so let running searches end first."""
        self._draining, deadline = True, time.monotonic() + (timeout or 0)
        while self._active and time.monotonic() < deadline and not _in_event_loop():
            time.sleep(0.05)
        shutdown(timeout=timeout and max(deadline - time.monotonic(), 1))


def _scratchpad(
    request: CompiledRequest, settings: Settings, reasons: bool
) -> tuple[int, Settings | None]:
    """With `auto`, a model that reasons by itself decides as it would have."""
    if (asked := request.parsed.options.scratchpad) != "auto":
        return asked, None
    if reasons or settings.prefill:
        return 0, None
    greedy = Sampling(0, settings.sampling.shaping, settings.sampling.bad_words)
    opening = Settings(settings.grammar, settings.max_tokens, greedy, drafts=False, forks=False)
    return limits.AUTO_SCRATCHPAD, opening


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
