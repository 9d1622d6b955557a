"""Give each rollout the draft of the step that is about to be scheduled."""

import math
from collections.abc import Mapping

from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.request import Request, RequestStatus

from gadserve.hosting.hosts import Hosts
from gadserve.hosting.orders import Prices
from gadserve.integration.scheduler.costs import Costs
from gadserve.integration.wire import uses_v2_runner
from gadserve.rollout.drafts import LONGEST_DRAFT
from gadserve.rollout.plan import PLACEHOLDER, draft_room

_CPU_STEP_IN_TOKENS, _GPU_STEP_IN_TOKENS = 16, 200
_LIKELY_END = 0.6
_RUNNING = RequestStatus.RUNNING
# By size. vLLM shares one such list among its requests too, and never changes it.
_PLACEHOLDERS = [[PLACEHOLDER] * size for size in range(LONGEST_DRAFT + 1)]
# Of a step's time, what a host may take before it makes no more masks for guesses. The rest is
# for the engine, which must launch the step's draw and the next step.
_SHARE_FOR_SEQUELS, _SHARE_FOR_DRAFTS = 0.45, 0.25
# A draft may save one request a step. That is worth holding the others up, if they are few.
_SHARE_OF_A_STEP_SAVED = 0.5


def _samples_drafts(config: VllmConfig) -> bool:
    """Whether our sampler can draw at each token of a draft, whoever made it."""
    standalone = getattr(current_platform, "uses_standalone_cpu_model_runner", None)
    return not (
        (standalone and standalone())
        or config.model_config.logits_processors  # They would not see the rows of a draft.
        or config.parallel_config.pipeline_parallel_size > 1
    )


def can_draft(config: VllmConfig) -> bool:
    """A rejected draft must leave nothing behind but attention entries, which get overwritten."""
    model = config.model_config
    return _samples_drafts(config) and not (
        config.speculative_config
        or config.lora_config
        or model.is_hybrid
        or model.is_attention_free
        or config.cache_config.kv_sharing_fast_prefill
        or (config.scheduler_config.async_scheduling and not uses_v2_runner(config))
    )


def can_follow(config: VllmConfig) -> bool:
    """Whether a rollout can take vLLM's own drafts: it must see them before their step is drawn."""
    return bool(config.speculative_config) and _samples_drafts(config)


class Drafting:
    def __init__(self, config: VllmConfig, hosts: Hosts) -> None:
        self._hosts, self._most_requests = hosts, config.scheduler_config.max_num_seqs
        is_cpu = config.device_config.device_type == "cpu"
        has_graphs = not (is_cpu or config.model_config.enforce_eager)
        self.costs = Costs(
            _CPU_STEP_IN_TOKENS if is_cpu else _GPU_STEP_IN_TOKENS,
            (config.compilation_config.max_cudagraph_capture_size or 0) if has_graphs else 0,
        )
        self._overlaps = bool(config.scheduler_config.async_scheduling)
        self._least_chance = 1.0

    def prices(self, tokens: int, requests: int) -> Prices | None:
        """Return those for the sequels of a step, if the next is scheduled while it runs."""
        share = _SHARE_FOR_SEQUELS + _SHARE_OF_A_STEP_SAVED / requests
        seconds = share * self.costs.forecast(tokens, requests)
        return Prices(self._least_chance, seconds) if self._overlaps else None

    def assign(
        self, requests: Mapping[str, Request], drawing: set[str], load: int, step: int
    ) -> None:
        """`drawing` have a draw in flight, so the device will pick their drafts among the sequels.

        `load` requests are running, and `step` is the number of the one to come.
        """
        hosts, self._least_chance = self._hosts, self.costs.least_chance(load)
        resting = hosts.drafting - drawing
        decoding = [key for key in resting if _is_decoding(requests[key])]
        seconds = (
            _SHARE_FOR_DRAFTS * self.costs.forecast(load, load) if self._overlaps else math.inf
        )
        drafts, accepted = hosts.prepare(decoding, Prices(self._least_chance, seconds))
        for key in decoding:
            requests[key].spec_token_ids = []
        for key, outlook in hosts.outlooks.items():
            if key in drawing and _is_decoding(request := requests[key]):
                drafts[key], accepted = _PLACEHOLDERS[outlook.size], accepted + outlook.accepted
                if outlook.ending > _LIKELY_END:  # A step past its end would be wasted.
                    request.next_decode_eligible_step = step + 1
        has_prefill = len(requests) > load or len(decoding) < len(resting)
        room, drafted = draft_room(self._most_requests, len(requests)), _size(drafts)
        if drafted > room:
            drafts, drafted, accepted = _within(drafts, room), room, accepted * room / drafted
        if drafted and self.costs.pays(load, drafted, accepted, has_prefill):
            for key, tokens in drafts.items():
                requests[key].spec_token_ids = tokens


def _is_decoding(request: Request) -> bool:
    return request.status is _RUNNING and not request.is_prefill_chunk


def _size(drafts: Mapping[str, list[int]]) -> int:
    return sum(map(len, drafts.values()))


def _within(drafts: Mapping[str, list[int]], room: int) -> dict[str, list[int]]:
    """Return the first drafts that fill the room."""
    fitting = {}
    for key, tokens in drafts.items():
        fitting[key] = tokens if len(tokens) <= room else tokens[:room]
        if (room := room - len(tokens)) <= 0:
            break
    return fitting
