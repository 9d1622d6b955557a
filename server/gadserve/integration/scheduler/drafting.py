"""Give each rollout the draft of the step that is about to be scheduled."""

from collections.abc import Container, Mapping

from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.request import Request, RequestStatus

from gadserve.integration.scheduler.costs import Costs
from gadserve.integration.wire import uses_v2_runner
from gadserve.rollout.host import Host
from gadserve.rollout.plan import PLACEHOLDER, draft_room

_CPU_STEP_IN_TOKENS, _GPU_STEP_IN_TOKENS = 16, 200
_LIKELY_END = 0.6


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
    def __init__(self, config: VllmConfig, host: Host) -> None:
        self._host, self._most_requests = host, config.scheduler_config.max_num_seqs
        is_cpu = config.device_config.device_type == "cpu"
        has_graphs = not (is_cpu or config.model_config.enforce_eager)
        self.costs = Costs(
            _CPU_STEP_IN_TOKENS if is_cpu else _GPU_STEP_IN_TOKENS,
            (config.compilation_config.max_cudagraph_capture_size or 0) if has_graphs else 0,
        )
        self.least_chance = 1.0

    def assign(
        self, requests: Mapping[str, Request], drawing: Container[str], load: int, step: int
    ) -> None:
        """`drawing` have a draw in flight, so the device will pick their drafts among the sequels.

        `load` requests are running, and `step` is the number of the one to come.
        """
        self.least_chance = least = self.costs.least_chance(load)
        room = most = draft_room(self._most_requests, len(requests))
        drafting, accepted, has_prefill = [], 0.0, len(requests) > load
        for key, rollout in list(self._host.running.items()):
            request = requests[key]
            if request.status != RequestStatus.RUNNING or request.is_prefill_chunk:
                has_prefill = True
                continue
            if key in drawing:
                chances = rollout.sequels.chances
                tokens = [PLACEHOLDER] * len(chances)
                if rollout.sequels.ending > _LIKELY_END:  # A step past its end would be wasted.
                    request.next_decode_eligible_step = step + 1
            elif draft := rollout.drafts and self._host.draft(key, least):
                chances, tokens = draft.chances, draft.tokens
            else:
                chances, tokens = [], []
            request.spec_token_ids = tokens = tokens[:room]
            if tokens:
                drafting.append(request)
                room, accepted = room - len(tokens), accepted + sum(chances[: len(tokens)])
        if drafting and not self.costs.pays(load, most - room, accepted, has_prefill):
            for request in drafting:
                request.spec_token_ids = []
