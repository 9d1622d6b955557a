"""vLLM's scheduler, with the host side of every rollout.

The scheduler is the one place that sees each request's tokens once and in order, whatever is
preempted, chunked or spread over ranks. The workers keep nothing but the pool of masks.
"""

import os
from typing import TYPE_CHECKING, Any

import msgspec
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.core.sched import scheduler as stock
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.interface import PauseState
from vllm.v1.request import Request, RequestStatus

from gadserve.index.format import Index
from gadserve.integration.hooks import around, require
from gadserve.integration.scheduler.partial_blocks import PartialBlocks
from gadserve.integration.tokens import load_vocabulary
from gadserve.integration.unsupported import refuse_config
from gadserve.integration.wire import KEY, OWN_SCHEDULER, Sampling, generates, uses_v2_runner
from gadserve.rollout.host import Host
from gadserve.rollout.messages import RolloutRequest
from gadserve.sampler.rows import Drawn

# How many more tokens cost as much as a step's own overhead.
_STEP_IN_TOKENS = {"cpu": 16}
_LEAST_CHANCE = 0.15
_Base: Any = stock.Scheduler if TYPE_CHECKING else object


class Scheduler:
    """What `--scheduler-cls` names. It extends the scheduler that vLLM would have used."""

    def __new__(cls, vllm_config: VllmConfig, **kwargs: Any) -> Any:
        base: Any = (
            AsyncScheduler if vllm_config.scheduler_config.async_scheduling else stock.Scheduler
        )
        if own := os.environ.get(OWN_SCHEDULER):
            base = resolve_obj_by_qualname(own)
        if generates(vllm_config):
            refuse_config(vllm_config)
            require("scheduler", base)
            base = type("RolloutScheduler", (_Rollouts, base), {})
        return base(vllm_config=vllm_config, **kwargs)


def _can_draft(config: VllmConfig) -> bool:
    """A rejected draft must leave nothing behind but attention entries, which get overwritten."""
    model = config.model_config
    standalone = getattr(current_platform, "uses_standalone_cpu_model_runner", None)
    return not (
        config.speculative_config
        or (standalone and standalone())
        or config.lora_config
        or model.logits_processors  # They would not see the rows of a draft.
        or model.is_hybrid
        or model.is_attention_free
        or config.cache_config.kv_sharing_fast_prefill
        or config.parallel_config.pipeline_parallel_size > 1
        or (config.scheduler_config.async_scheduling and not uses_v2_runner(config))
    )


class _Rollouts(_Base):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, **kwargs: Any) -> None:
        super().__init__(vllm_config=vllm_config, **kwargs)
        self._host = Host(load_vocabulary(vllm_config), vllm_config.scheduler_config.max_num_seqs)
        self._drafting = _can_draft(vllm_config)
        self._overlaps = bool(vllm_config.scheduler_config.async_scheduling)
        self._drawing: set[str] = set()  # The rollouts whose draws are not back yet.
        self._results: dict[str, list[Drawn]] = {}
        self._reports: dict[str, tuple[int, bytes]] = {}
        self._partial_blocks = None
        # A GPU's step has tokens to spare, and its host has no time to.
        cache, local = (
            self.kv_cache_manager,
            vllm_config.device_config.device_type == "cpu" and not self.connector,
        )
        if local and self._drafting and PartialBlocks.fit(cache):
            require("cache manager", cache)
            require("block pool", cache.block_pool)
            self._partial_blocks = PartialBlocks(cache, self._host)
            around(cache, "get_computed_blocks", self._partial_blocks.extend)

    def add_request(self, request: Request) -> None:
        extra = request.sampling_params and request.sampling_params.extra_args
        if extra and KEY in extra:
            ticket, encoded, indexes = extra[KEY]
            extra[KEY] = ticket  # The workers have no use for the rest.
            rollout = msgspec.msgpack.decode(encoded, type=RolloutRequest)
            tokens = request.prompt_token_ids or []
            prompt = tokens[: len(tokens) - len(rollout.start.prefix)]
            sent = {key: Index(*parts) for key, parts in indexes.items()}
            self._host.add(request.request_id, rollout, prompt, sent)
        super().add_request(request)

    def _handle_blocked_waiting_request(self, request: Request) -> bool:
        return self._host.ready(request.request_id) and super()._handle_blocked_waiting_request(
            request
        )

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._host.remove(request.request_id)
        self._drawing.discard(request.request_id)
        return super()._free_request(request, *args, **kwargs)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if not self._host:
            return super().schedule(*args, **kwargs)
        if self._overlaps and self._drawing:
            # The next masks and drafts depend on the tokens in flight, so sit this step out.
            state = self.pause_state
            self._pause_state = PauseState.PAUSED_ALL
            try:
                return super().schedule(*args, **kwargs)
            finally:
                self._pause_state = state
        ours = {r.request_id: r for r in self.running if r.request_id in self._host}
        decoding = [key for key, r in ours.items() if self._drafting and not r.is_prefill_chunk]
        load = len(self.running)
        drafts = self._host.drafts(
            decoding,
            max(
                _LEAST_CHANCE,
                load
                / (load + _STEP_IN_TOKENS.get(self.vllm_config.device_config.device_type, 128)),
            ),
        )
        for key, request in ours.items():
            request.spec_token_ids = drafts.get(key, [])
        return super().schedule(*args, **kwargs)

    def get_grammar_bitmask(self, scheduler_output: Any) -> Any:
        """vLLM calls this while the model runs, and hands the result to the workers."""
        theirs = super().get_grammar_bitmask(scheduler_output)
        drafts = scheduler_output.scheduled_spec_decode_tokens if self._drafting else {}
        drawing = {
            key: drafts.get(key, [])
            for key in (scheduler_output.num_scheduled_tokens if self._host else ())
            if key in self._host and not self.requests[key].is_prefill_chunk
        }
        self._drawing.update(drawing)
        return Sampling(self._host.plan(drawing), theirs) if drawing else theirs

    def update_from_output(self, scheduler_output: Any, output: Any) -> Any:
        if output.pooler_output:  # A model that generates has no other use for this field.
            (self._results,), output.pooler_output = output.pooler_output, None
        self._drawing.difference_update(scheduler_output.num_scheduled_tokens)
        by_client = super().update_from_output(scheduler_output, output)
        for outputs in by_client.values() if self._reports else ():
            for each in outputs.outputs:
                if each.request_id in self._reports:
                    each.kv_transfer_params = {KEY: self._reports[each.request_id]}
        self._results, self._reports = {}, {}
        return by_client

    def _update_request_with_output(
        self, request: Request, new_token_ids: list[int], **kwargs: Any
    ) -> Any:
        if (key := request.request_id) not in self._host:
            return super()._update_request_with_output(request, new_token_ids, **kwargs)
        used, report = self._host.absorb(key, len(new_token_ids), self._results.get(key, ()))
        tokens, stopped = super()._update_request_with_output(
            request, new_token_ids[:used], **kwargs
        )
        if report:
            assert request.sampling_params and request.sampling_params.extra_args
            ticket = request.sampling_params.extra_args[KEY]
            self._reports[key] = (ticket, msgspec.msgpack.encode(report))
            if report.ending:
                request.status, stopped = RequestStatus.FINISHED_STOPPED, True
                if self._partial_blocks:
                    self._partial_blocks.keep(request)
        return tokens, stopped

    def make_spec_decoding_stats(self, *args: Any, **kwargs: Any) -> Any:
        """Our drafts are not vLLM's speculative decoding, whose metrics are not set up."""
        return None if self._drafting else super().make_spec_decoding_stats(*args, **kwargs)
