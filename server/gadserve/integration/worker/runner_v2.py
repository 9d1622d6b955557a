"""The sampler as a logits processor of the V2 model runner, which vLLM uses on GPUs."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext, LogitsProcessor

from gadserve.integration.hooks import around, require
from gadserve.integration.wire import KEY
from gadserve.integration.worker.adapter import Adapter, Draws
from gadserve.rollout.drafts import LONGEST_DRAFT, SEQUEL_WIDTH
from gadserve.rollout.plan import PLACEHOLDER
from gadserve.sampler.transfer import to_device


class V2Adapter(Adapter, LogitsProcessor):
    """The runner makes a row of logits for each drafted token, once it is given the drafts."""

    def __init__(self, runner: Any) -> None:
        require("V2 model runner", runner)
        super().__init__(runner)
        self._batch: Any = None
        self._place_K = np.zeros(0, np.int64)  # Of each rollout, in the batch.
        if runner.sampler is not None:  # Only the last stage of a pipeline samples.
            runner.sampler.logits_processors.append(self)
            around(runner, "sample", self._sample)
        if runner.speculative_config is None:
            around(runner, "prepare_inputs", self._prepare_inputs)
            # A row for each of the runner's slots, and one for the sequels that were not picked.
            shape = (runner.req_states.max_num_reqs + 1, LONGEST_DRAFT)
            self._drafts_SD = torch.zeros(shape, dtype=torch.int64, device=self.device)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        return KEY in (sampling_params.extra_args or ())

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        if draws := self.draws:
            # With speculative decoding vLLM may pass the batch in parts.
            batch, slots = self._batch, self.runner.req_states.max_num_reqs
            count_S, first_S = np.zeros(slots, np.int64), np.full(slots, -1)
            count_S[batch.idx_mapping_np] = np.diff(batch.cu_num_logits_np)[: len(batch.req_ids)]
            counts = count_S[ctx.idx_mapping_np]
            first_S[ctx.idx_mapping_np] = counts.cumsum() - counts
            first_R = first_S[batch.idx_mapping_np[self._place_K]][draws.owner_R]
            self.draw(logits, np.where(first_R < 0, -1, first_R + draws.offset_R), logits)
        return logits

    def _prepare_inputs(
        self, prepare: Callable[..., Any], step: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not (drafts := step.scheduled_spec_decode_tokens):
            return prepare(step, *args, **kwargs)
        runner, states = self.runner, self.runner.req_states
        known = [
            [states.req_id_to_index[key], *draft, *[0] * (LONGEST_DRAFT - len(draft))]
            for key, draft in drafts.items()
            if draft[0] != PLACEHOLDER
        ]
        if known:
            known_ND = to_device(np.array(known), self.device)
            self._drafts_SD[known_ND[:, 0]] = known_ND[:, 1:]
        usual = states.draft_tokens, runner.decode_query_len
        states.draft_tokens, runner.decode_query_len = self._drafts_SD, LONGEST_DRAFT + 1
        try:
            return prepare(step, *args, **kwargs)
        finally:
            states.draft_tokens, runner.decode_query_len = usual

    def _sample(self, sample: Callable[..., Any], hidden: Tensor, batch: Any, masks: Any) -> Any:
        self._batch, draws = batch, self.draws
        if draws:
            places = dict(zip(batch.req_ids, itertools.count(), strict=False))
            self._place_K = np.fromiter(map(places.__getitem__, draws.plan.keys), np.int64)
        output, sampled_B, rejected_B = sample(hidden, batch, masks)
        if self.runner.speculative_config is not None:
            return output, sampled_B, rejected_B
        if batch.num_draft_tokens:
            starts = batch.cu_num_logits
            first_B = output.sampled_token_ids[starts[:-1].long(), 0]
            tokens_BD = self.accept(self._place_K, first_B) if draws else first_B.unsqueeze(1)
            right_B = (tokens_BD[:, 1:] >= 0).sum(1, dtype=sampled_B.dtype)
            # A request that is still in its prefill has sampled none, and has no draft.
            sampled_B, rejected_B = sampled_B + right_B, starts.diff() - 1 - right_B
            output.sampled_token_ids = tokens_BD
            output.num_sampled, output.num_rejected = sampled_B, rejected_B
        if draws:
            self._pick_sequels(draws, output.sampled_token_ids)
        return output, sampled_B, rejected_B

    def _pick_sequels(self, draws: Draws, tokens_BD: Tensor) -> None:
        """Make ready the next step's drafts, which the host does not know yet.

        No sequel has a drafted token for its own, so one that stands among the tokens is the last.
        """
        if not draws.plan.sequels:
            return
        place_C = self._place_K.repeat(draws.sequel_bytes_K // (4 * SEQUEL_WIDTH))
        given = np.frombuffer(draws.plan.sequels, np.int32).reshape(-1, SEQUEL_WIDTH)
        columns = [place_C, self._batch.idx_mapping_np[place_C], given]
        sequels_CW = to_device(np.column_stack(columns), self.device)
        place, slot, offset, token = sequels_CW[:, :4].unbind(1)
        slot = torch.where(tokens_BD[place, offset] == token, slot, len(self._drafts_SD) - 1)
        self._drafts_SD[slot] = sequels_CW[:, 4:]
