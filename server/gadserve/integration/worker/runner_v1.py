"""The sampler as a logits processor of the V1 model runner, which vLLM uses on CPUs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.sample.logits_processor import LogitsProcessor

from gadserve.integration.hooks import around, require
from gadserve.integration.worker.adapter import Adapter, Draws, Ints
from gadserve.sampler.transfer import to_device


class V1Adapter(Adapter, LogitsProcessor):
    """The runner makes one row of logits a request. Those of drafts are added behind them."""

    def __init__(self, runner: Any) -> None:
        require("V1 model runner", runner)
        super().__init__(runner)
        self._logits_EV: Tensor | None = None  # The runner's rows, then the earlier ones.
        self._earlier: dict[str, int] = {}  # The first of the rows before each draft's last.
        self._is_plain_K = np.zeros(0, np.bool_)  # Which rollouts have one row of logits.
        runner.input_batch.logitsprocs.non_argmax_invariant.append(self)
        around(runner, "_sample", self._sample)
        if runner.speculative_config is None:
            around(runner, "_prepare_inputs", self._prepare_inputs)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        """The scheduler holds all the state."""

    def apply(self, logits: Tensor) -> Tensor:
        if draws := self.draws:
            place_R, drafted_R = self._places(draws)[draws.owner_R], draws.drafted_K[draws.owner_R]
            self.draw(logits, np.where(self._is_plain_K[draws.owner_R], place_R, -1), logits)
            # vLLM changes no logit of a request that drafts, so its rows are read where they lie.
            if self._logits_EV is not None:
                first_K = np.array(
                    [self._earlier.get(key, -1) for key in draws.plan.keys], np.int64
                )
                earlier_R = first_K[draws.owner_R] + draws.offset_R
                source_R = np.where(draws.offset_R < drafted_R, earlier_R, place_R)
                self.draw(self._logits_EV, np.where(drafted_R > 0, source_R, -1), logits)
        return logits

    def _places(self, draws: Draws) -> Ints:
        index = self.runner.input_batch.req_id_to_index
        return np.array([index[key] for key in draws.plan.keys], np.int64)

    def _prepare_inputs(self, prepare: Callable[..., Any], step: Any, counts: Any) -> Any:
        last_B, *rest = prepare(step, counts)
        self._earlier, positions, ends = {}, list[int](), np.cumsum(counts)
        for key, draft in step.scheduled_spec_decode_tokens.items():
            last = ends[self.runner.input_batch.req_id_to_index[key]] - 1
            self._earlier[key] = len(counts) + len(positions)
            positions += range(last - len(draft), last)
        if positions:
            last_B = torch.cat(
                [last_B, to_device(np.array(positions), self.device).to(last_B.dtype)]
            )
        return last_B, *rest

    def _sample(self, sample: Callable[..., Any], logits: Tensor, metadata: Any) -> Any:
        self._logits_EV = logits if self._earlier else None
        if draws := self.draws:
            self._is_plain_K = draws.drafted_K == 0
            if metadata is not None:
                self._draw_for_their_drafts(draws, logits, np.array(metadata.num_draft_tokens))
        if not self._earlier:
            return sample(logits, metadata)
        output = sample(logits[: len(self.runner.input_batch.req_ids)], metadata)
        if draws:
            tokens_BD = self.accept(self._places(draws), output.sampled_token_ids[:, 0])
            output.sampled_token_ids = tokens_BD
            if logprobs := output.logprobs_tensors:  # The runner wants a row for each column.
                widened = (part.repeat_interleave(tokens_BD.shape[1], 0) for part in logprobs[:3])
                output.logprobs_tensors = LogprobsTensors(*widened)
        return output

    def _draw_for_their_drafts(self, draws: Draws, logits_EV: Tensor, drafted_B: Ints) -> None:
        """vLLM verifies its own drafts, but shows a logits processor only their last rows."""
        place_K, first_B = self._places(draws), np.cumsum(drafted_B + 1) - drafted_B - 1
        self._is_plain_K = drafted_B[place_K] == 0
        source_R = first_B[place_K][draws.owner_R] + draws.offset_R
        self.draw(logits_EV, np.where(self._is_plain_K[draws.owner_R], -1, source_R), logits_EV)
