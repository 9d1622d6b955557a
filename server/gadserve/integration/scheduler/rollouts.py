"""vLLM's scheduler, with the hosts of its rollouts.

The scheduler is the one place that sees each request's tokens once and in order, whatever is
preempted, chunked or spread over ranks. The workers keep nothing but the pool of masks.
"""

import os
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from vllm.config import VllmConfig
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.core.sched import scheduler as stock
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.request import Request, RequestStatus

from gadserve.heap import collect_seldom, map_large_buffers
from gadserve.hosting.channels import open_channels
from gadserve.hosting.hosts import Dealt, Hosts, Results, Wanted
from gadserve.hosting.orders import Parcel
from gadserve.integration.hooks import around, require
from gadserve.integration.scheduler.drafting import Drafting, can_draft, can_follow
from gadserve.integration.scheduler.partial_blocks import PartialBlocks
from gadserve.integration.tokens import load_vocabulary
from gadserve.integration.unsupported import refuse_config
from gadserve.integration.wire import HOSTS, KEY, OWN_SCHEDULER, Sampling, generates
from gadserve.rollout.plan import draft_room

_MOST_HOSTS = 8  # As many as vLLM has threads for the masks of its own grammars.
_stale_tokens = attrgetter("num_stale_output_tokens")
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


def _host_processes(config: VllmConfig) -> int:
    """Half of the cores that are this engine's, unless the model runs on them."""
    if given := os.environ.get(HOSTS):
        return int(given)
    engines = max(config.parallel_config.data_parallel_size_local, 1)
    spare = len(os.sched_getaffinity(0)) // engines // 2
    return 0 if config.device_config.device_type == "cpu" or spare < 2 else min(spare, _MOST_HOSTS)


def _size(step: Any) -> tuple[int, int]:
    """Return a step's tokens and its requests."""
    return step.total_num_scheduled_tokens, len(step.num_scheduled_tokens)


class _Rollouts(_Base):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, **kwargs: Any) -> None:
        super().__init__(vllm_config=vllm_config, **kwargs)
        collect_seldom()
        map_large_buffers()
        channels = open_channels(load_vocabulary(vllm_config), _host_processes(vllm_config))
        self._hosts = Hosts(channels, vllm_config.scheduler_config.max_num_seqs)
        self._drafting = Drafting(vllm_config, self._hosts) if can_draft(vllm_config) else None
        self._follows = can_follow(vllm_config)
        self._overlaps = bool(vllm_config.scheduler_config.async_scheduling)
        self._tickets: dict[str, int] = {}
        self._drawing: set[str] = set()  # The rollouts whose draws are not back yet.
        self._dealt: dict[int, Dealt] = {}  # By the id of their step.
        self._deferred: Any = None  # The step whose draw waits for the last one's.
        self._stopped: list[str] | None = None  # What vLLM ends as it takes in a step's output.
        self._partial_blocks = None
        # A GPU's step has tokens to spare, and its host has no time to.
        is_cpu, cache = vllm_config.device_config.device_type == "cpu", self.kv_cache_manager
        if is_cpu and not self.connector and self._drafting and PartialBlocks.fit(cache):
            require("cache manager", cache)
            require("block pool", cache.block_pool)
            self._partial_blocks = PartialBlocks(cache, self._hosts.held)
            around(cache, "get_computed_blocks", self._partial_blocks.extend)

    def add_request(self, request: Request) -> None:
        extra = request.sampling_params and request.sampling_params.extra_args
        if extra and KEY in extra:
            parcel = Parcel(*extra[KEY])
            # The workers have no use for the rest.
            extra[KEY] = self._tickets[request.request_id] = parcel.ticket
            self._hosts.add(request.request_id, parcel, request.prompt_token_ids or [])
        super().add_request(request)

    def _handle_blocked_waiting_request(self, request: Request) -> bool:
        is_ready = request.request_id not in self._hosts.waiting
        return is_ready and super()._handle_blocked_waiting_request(request)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        if (key := request.request_id) in self._tickets:
            if self._stopped is None:
                self._forget(key)
            else:  # Its host has yet to see its last tokens.
                self._stopped.append(key)
        return super()._free_request(request, *args, **kwargs)

    def _forget(self, key: str) -> None:
        self._hosts.remove(key)
        self._drawing.discard(key)
        del self._tickets[key]

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if self._drafting and self._tickets:
            load, number = len(self.running), self.current_step + 1
            self._drafting.assign(self.requests, self._drawing, load, number)
        else:
            self._hosts.prepare()
        if not self._tickets:
            return super().schedule(*args, **kwargs)
        if self.num_spec_tokens:
            self._limit_their_drafts()
        step = super().schedule(*args, **kwargs)
        # As for vLLM's own grammars, the model runs at once, and only the draw waits for the last.
        if not self._drawing.isdisjoint(step.num_scheduled_tokens):
            step.pending_structured_output_tokens, self._deferred = True, step
        if self._follows and self._overlaps:  # The runner then tells the scheduler its drafts.
            step.has_structured_output_requests = True
        return step

    def _limit_their_drafts(self) -> None:
        """vLLM fills in the placeholders of a draft only where the draw waits."""
        room = draft_room(self.scheduler_config.max_num_seqs, len(self.requests))
        for key in self._tickets:
            request, is_known = self.requests[key], key in self._drawing or not self._overlaps
            takes_drafts = self._follows and is_known and key in self._hosts.drafting
            if takes_drafts and len(request.spec_token_ids) <= room:
                room -= len(request.spec_token_ids)
            else:
                request.spec_token_ids = []

    def get_grammar_bitmask(self, scheduler_output: Any) -> Any:
        """vLLM calls this while the model runs, and hands the result to the workers."""
        theirs, self._deferred = super().get_grammar_bitmask(scheduler_output), None
        number = id(scheduler_output)
        if number not in self._dealt and (wanted := self._wanted(scheduler_output)):
            _, self._dealt[number] = self._hosts.advance(None, wanted)()
        return Sampling(self._dealt[number].plan, theirs) if number in self._dealt else theirs

    def _wanted(self, step: Any) -> Wanted | None:
        """Return the rows that a step needs. Its rollouts are drawing from now on."""
        requests = self.requests
        scheduled = filter(self._tickets.__contains__, step.num_scheduled_tokens)
        if not (rooms := {key: 0 for key in scheduled if not requests[key].is_prefill_chunk}):
            return None
        given = step.scheduled_spec_decode_tokens
        drafts = {key: tokens for key, tokens in given.items() if key in rooms}
        rooms.update(zip(drafts, map(len, drafts.values()), strict=True))
        self._drawing.update(rooms)
        prices = self._drafting.prices(*_size(step)) if self._drafting else None
        return Wanted(rooms, drafts if self._follows else {}, prices)

    def update_from_output(self, step: Any, output: Any) -> Any:
        if dealt := self._dealt.pop(id(step), None):
            by_client = self._update_rollouts(step, output, dealt)
        else:
            by_client = super().update_from_output(step, output)
        if self._drafting:
            self._drafting.costs.step_ended(*_size(step), goes_on=bool(self.running))
        return by_client

    def _update_rollouts(self, step: Any, output: Any, dealt: Dealt) -> Any:
        """The hosts take in the draws and plan the next step, while vLLM does its own part."""
        # A model that generates has no other use for this field.
        (drawn,), output.pooler_output = output.pooler_output or [b""], None
        self._drawing.difference_update(step.num_scheduled_tokens)
        # vLLM's own drafts for the next step are not known yet.
        wanted = self._wanted(self._deferred) if self._deferred and not self._follows else None
        self._stopped = stopped = list[str]()
        if counts := self._sure_counts(output):
            wait = self._hosts.advance(Results(dealt, drawn, counts), wanted)
        by_client = super().update_from_output(step, output)
        self._stopped, outputs = None, self._with_tokens(by_client)
        if not counts:
            counts = {key: len(each.new_token_ids) for key, each in outputs.items()}
            wait = self._hosts.advance(Results(dealt, drawn, counts), wanted)
        absorbed, planned = wait()
        if wanted:
            self._dealt[id(self._deferred)] = planned
        for key, report in absorbed.reports.items():
            outputs[key].kv_transfer_params = {KEY: (self._tickets[key], report)}
        for key, used in absorbed.ended.items():
            self._end(outputs[key], used)
        self.finish_requests(absorbed.ended, RequestStatus.FINISHED_STOPPED)
        for key in stopped:
            self._forget(key)
        return by_client

    def _sure_counts(self, output: Any) -> dict[str, int] | None:
        """Return how many tokens each rollout gets, or None if vLLM may drop some."""
        sampled = zip(output.req_ids, output.sampled_token_ids, strict=False)
        counts = {key: len(tokens) for key, tokens in sampled if tokens and key in self._tickets}
        were_preempted = any(map(_stale_tokens, map(self.requests.__getitem__, counts)))
        return None if were_preempted or output.kv_connector_output else counts

    def _with_tokens(self, by_client: Any) -> dict[str, EngineCoreOutput]:
        return {
            each.request_id: each
            for outputs in by_client.values()
            for each in outputs.outputs
            if each.new_token_ids and each.request_id in self._tickets
        }

    def _end(self, last: EngineCoreOutput, used: int) -> None:
        last.new_token_ids, last.finish_reason = last.new_token_ids[:used], FinishReason.STOP
        if self._partial_blocks and (request := self.requests.get(last.request_id)):
            self._partial_blocks.keep(request)

    def make_spec_decoding_stats(self, *args: Any, **kwargs: Any) -> Any:
        """Our drafts are not vLLM's speculative decoding, whose metrics are not set up."""
        return None if self._drafting else super().make_spec_decoding_stats(*args, **kwargs)
