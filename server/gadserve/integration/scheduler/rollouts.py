"""vLLM's scheduler, with the host side of every rollout.

The scheduler is the one place that sees each request's tokens once and in order, whatever is
preempted, chunked or spread over ranks. The workers keep nothing but the pool of masks.
"""

import gc
import os
from typing import TYPE_CHECKING, Any

import msgspec
from vllm.config import VllmConfig
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.core.sched import scheduler as stock
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request, RequestStatus

from gadserve.index.format import Index
from gadserve.integration.heap import map_large_buffers
from gadserve.integration.hooks import around, require
from gadserve.integration.scheduler.drafting import Drafting, can_draft, can_follow
from gadserve.integration.scheduler.partial_blocks import PartialBlocks
from gadserve.integration.tokens import load_vocabulary
from gadserve.integration.unsupported import refuse_config
from gadserve.integration.wire import KEY, OWN_SCHEDULER, Sampling, generates
from gadserve.rollout.host import Host
from gadserve.rollout.messages import RolloutRequest
from gadserve.rollout.plan import draft_room
from gadserve.sampler.rows import Drawn

# A step makes thousands of objects that die with it. Collected every 700, as is usual, they would
# be looked at several times. Full collections come about as often as before.
_GC_THRESHOLDS = (20_000, 2, 2)
_MOST_MASKING_THREADS = 8  # As for vLLM's own grammars.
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
            require("step", SchedulerOutput)
            require("request", Request)
            base = type("RolloutScheduler", (_Rollouts, base), {})
        return base(vllm_config=vllm_config, **kwargs)


class _Rollouts(_Base):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, **kwargs: Any) -> None:
        super().__init__(vllm_config=vllm_config, **kwargs)
        gc.set_threshold(*_GC_THRESHOLDS)
        map_large_buffers()
        is_cpu = vllm_config.device_config.device_type == "cpu"
        spare_cores = 0 if is_cpu else min((os.cpu_count() or 1) // 2, _MOST_MASKING_THREADS)
        most_requests = vllm_config.scheduler_config.max_num_seqs
        self._host = Host(load_vocabulary(vllm_config), most_requests, spare_cores)
        self._drafting = Drafting(vllm_config, self._host) if can_draft(vllm_config) else None
        self._follows = can_follow(vllm_config)
        self._overlaps = bool(vllm_config.scheduler_config.async_scheduling)
        self._drawing: set[str] = set()  # The rollouts whose draws are not back yet.
        self._results: list[Drawn] = []
        self._reports: dict[str, tuple[int, bytes]] = {}
        self._partial_blocks = None
        # A GPU's step has tokens to spare, and its host has no time to.
        cache = self.kv_cache_manager
        if is_cpu and not self.connector and self._drafting and PartialBlocks.fit(cache):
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
        if self._drafting:
            self._drafting.assign(
                self.requests, self._drawing, len(self.running), self.current_step + 1
            )
        elif self.num_spec_tokens:
            self._limit_their_drafts()
        step = super().schedule(*args, **kwargs)
        # As for vLLM's own grammars, the model runs at once, and only the draw waits for the last.
        if not self._drawing.isdisjoint(step.num_scheduled_tokens):
            step.pending_structured_output_tokens = True
        if self._follows and self._overlaps:  # The runner then tells the scheduler its drafts.
            step.has_structured_output_requests = True
        return step

    def _limit_their_drafts(self) -> None:
        """vLLM fills in the placeholders of a draft only where the draw waits."""
        room = draft_room(self.scheduler_config.max_num_seqs, len(self.requests))
        for key, rollout in self._host.running.items():
            request, is_known = self.requests[key], key in self._drawing or not self._overlaps
            if (
                self._follows
                and rollout.drafts
                and is_known
                and len(request.spec_token_ids) <= room
            ):
                room -= len(request.spec_token_ids)
            else:
                request.spec_token_ids = []

    def get_grammar_bitmask(self, scheduler_output: Any) -> Any:
        """vLLM calls this while the model runs, and hands the result to the workers."""
        theirs, host = super().get_grammar_bitmask(scheduler_output), self._host
        drafts = scheduler_output.scheduled_spec_decode_tokens
        rooms = {
            key: len(drafts.get(key, ()))
            for key in (scheduler_output.num_scheduled_tokens if host else ())
            if key in host.running and not self.requests[key].is_prefill_chunk
        }
        if not rooms:
            return theirs
        for key in rooms.keys() & drafts.keys() if self._follows else ():
            host.follow(key, drafts[key])
        self._drawing.update(rooms)
        least = self._drafting.least_chance if self._drafting and self._overlaps else None
        return Sampling(host.plan(rooms, least), theirs)

    def update_from_output(self, step: Any, output: Any) -> Any:
        if output.pooler_output:  # A model that generates has no other use for this field.
            (self._results,), output.pooler_output = output.pooler_output, None
        self._drawing.difference_update(step.num_scheduled_tokens)
        by_client = super().update_from_output(step, output)
        for outputs in by_client.values() if self._reports else ():
            for each in outputs.outputs:
                if each.request_id in self._reports:
                    each.kv_transfer_params = {KEY: self._reports[each.request_id]}
        self._results, self._reports = [], {}
        if self._drafting:
            tokens, requests = step.total_num_scheduled_tokens, len(step.num_scheduled_tokens)
            self._drafting.costs.step_ended(tokens, requests, goes_on=bool(self.running))
        return by_client

    def _update_request_with_output(
        self, request: Request, new_token_ids: list[int], **kwargs: Any
    ) -> Any:
        if (key := request.request_id) not in self._host:
            return super()._update_request_with_output(request, new_token_ids, **kwargs)
        used, report = self._host.absorb(key, len(new_token_ids), self._results)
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
