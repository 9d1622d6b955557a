"""The sampler as a logits processor of the V1 model runner, which vLLM uses on CPUs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.sample.logits_processor import LogitsProcessor

from gadserve.integration.hooks import around, require
from gadserve.integration.worker.adapter import Adapter
from gadserve.sampler.transfer import to_device


class V1Adapter(Adapter, LogitsProcessor):
    """The runner makes one row of logits a request. Those of drafts are added behind them."""

    def __init__(self, runner: Any) -> None:
        require("V1 model runner", runner)
        super().__init__(runner)
        self._earlier: dict[str, range] = {}  # The rows before each draft's last.
        self._logits_EV: Tensor | None = None  # The runner's rows, then the earlier ones.
        runner.input_batch.logitsprocs.non_argmax_invariant.append(self)
        around(runner, "_sample", self._sample)
        if runner.speculative_config is None:
            around(runner, "_prepare_inputs", self._prepare_inputs)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        """The scheduler holds all the state."""

    def apply(self, logits: Tensor) -> Tensor:
        if self.entries:
            index = self.runner.input_batch.req_id_to_index
            plain = {key: [index[key]] for key in self.entries if key not in self._earlier}
            self.draw(logits, plain, logits)
            # vLLM changes no logit of a request that drafts, so its rows are read where they lie.
            if self._logits_EV is not None:
                drafting = (key for key in self.entries if key in self._earlier)
                sources = {key: [*self._earlier[key], index[key]] for key in drafting}
                self.draw(self._logits_EV, sources, logits)
        return logits

    def _prepare_inputs(self, prepare: Callable[..., Any], step: Any, counts: Any) -> Any:
        last_B, *rest = prepare(step, counts)
        self._earlier, positions, ends = {}, list[int](), np.cumsum(counts)
        for key, draft in step.scheduled_spec_decode_tokens.items():
            last = ends[self.runner.input_batch.req_id_to_index[key]] - 1
            first = len(counts) + len(positions)
            self._earlier[key] = range(first, first + len(draft))
            positions += range(last - len(draft), last)
        if positions:
            last_B = torch.cat(
                [last_B, to_device(np.array(positions), self.device).to(last_B.dtype)]
            )
        return last_B, *rest

    def _sample(self, sample: Callable[..., Any], logits: Tensor, metadata: Any) -> Any:
        self._logits_EV = logits if self._earlier else None
        if not self._earlier:
            return sample(logits, metadata)
        keys = self.runner.input_batch.req_ids
        output = sample(logits[: len(keys)], metadata)
        tokens_BK = self.accept(keys, output.sampled_token_ids[:, 0])
        if tokens_BK is not None:
            output.sampled_token_ids = tokens_BK
            if logprobs := output.logprobs_tensors:  # The runner wants a row for each column.
                widened = (part.repeat_interleave(tokens_BK.shape[1], 0) for part in logprobs[:3])
                output.logprobs_tensors = LogprobsTensors(*widened)
        return output
