"""The sampler as a logits processor of the V2 model runner, which vLLM uses on GPUs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext, LogitsProcessor

from gadserve.integration.hooks import around, require
from gadserve.integration.wire import KEY
from gadserve.integration.worker.adapter import Adapter
from gadserve.rollout.host import LONGEST_DRAFT
from gadserve.sampler.transfer import to_device


class V2Adapter(Adapter, LogitsProcessor):
    """The runner makes a row of logits for each drafted token, once it is given the drafts."""

    def __init__(self, runner: Any) -> None:
        require("V2 model runner", runner)
        super().__init__(runner)
        self._batch: Any = None
        if runner.sampler is not None:  # Only the last stage of a pipeline samples.
            runner.sampler.logits_processors.append(self)
            around(runner, "sample", self._sample)
        if runner.speculative_config is None:
            around(runner, "prepare_inputs", self._prepare_inputs)
            shape = (runner.req_states.max_num_reqs, LONGEST_DRAFT)
            self._drafts_SK = torch.zeros(shape, dtype=torch.int64, device=self.device)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        return KEY in (sampling_params.extra_args or ())

    def apply(self, logits: Tensor, ctx: LogitsContext) -> Tensor:
        if self.entries:
            # With speculative decoding vLLM may pass the batch in parts.
            batch, sources, row = self._batch, {}, 0
            counts = np.diff(batch.cu_num_logits_np).tolist()
            requests = dict(
                zip(
                    batch.idx_mapping_np.tolist(),
                    zip(batch.req_ids, counts, strict=False),
                    strict=False,
                )
            )
            for key, count in map(requests.__getitem__, ctx.idx_mapping_np.tolist()):
                if key in self.entries:
                    sources[key] = range(row, row + count)
                row += count
            self.draw(logits, sources, logits)
        return logits

    def _prepare_inputs(
        self, prepare: Callable[..., Any], step: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not (drafts := step.scheduled_spec_decode_tokens):
            return prepare(step, *args, **kwargs)
        runner, states = self.runner, self.runner.req_states
        slots = np.array([states.req_id_to_index[key] for key in drafts])
        padded = np.array([draft + [0] * (LONGEST_DRAFT - len(draft)) for draft in drafts.values()])
        self._drafts_SK[to_device(slots, self.device)] = to_device(padded, self.device)
        usual = states.draft_tokens, runner.decode_query_len
        states.draft_tokens, runner.decode_query_len = self._drafts_SK, LONGEST_DRAFT + 1
        try:
            return prepare(step, *args, **kwargs)
        finally:
            states.draft_tokens, runner.decode_query_len = usual

    def _sample(self, sample: Callable[..., Any], hidden: Tensor, batch: Any, masks: Any) -> Any:
        self._batch = batch
        output, sampled_B, rejected_B = sample(hidden, batch, masks)
        if batch.num_draft_tokens and self.runner.speculative_config is None:
            starts = batch.cu_num_logits
            first_B = output.sampled_token_ids[starts[:-1].long(), 0]
            tokens_BK = self.accept(batch.req_ids, first_B)
            tokens_BK = first_B.unsqueeze(1) if tokens_BK is None else tokens_BK
            right_B = (tokens_BK[:, 1:] >= 0).sum(1, dtype=sampled_B.dtype)
            # A request that is still in its prefill has sampled none, and has no draft.
            sampled_B, rejected_B = sampled_B + right_B, starts.diff() - 1 - right_B
            output.sampled_token_ids = tokens_BK
            output.num_sampled, output.num_rejected = sampled_B, rejected_B
        return output, sampled_B, rejected_B
