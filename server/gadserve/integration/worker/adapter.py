"""What the adapters to both model runners share: draw a step's rows, and send the results back."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from vllm.v1.outputs import AsyncModelRunnerOutput

from gadserve.integration.hooks import around, require
from gadserve.integration.wire import Sampling
from gadserve.integration.worker.reserving import sampler_of
from gadserve.rollout.plan import Layout, Plan
from gadserve.sampler.columns import Columns
from gadserve.sampler.core import tokens_of
from gadserve.sampler.rows import WIDTH, Row
from gadserve.sampler.transfer import to_device

Ints = NDArray[np.integer]

_CERTAIN = 1e9  # Rollouts are greedy to vLLM, so this logit makes it take our token.


class Draws(Layout):
    """One plan, and its results."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        # vLLM may hand over a batch in parts. Each has its rows' numbers and a result.
        self.parts: list[tuple[Ints, Tensor]] = []
        self.tokens: list[tuple[Ints, Tensor]] = []  # Of the draws, on the device.

    def rows(self, numbers: Ints) -> Columns:
        if len(numbers) == self.plan.rows.size:
            return self.plan.rows
        return Columns.of(list(map(self._rows.__getitem__, numbers.tolist())))

    def results(self) -> bytes:
        """Read them, once they are on the host, as if all the rows had been drawn at once."""
        if len(self.parts) == 1:
            return self.parts[0][1].numpy().tobytes()
        peeks_R, owners = self.plan.rows.numbers()["peek"] // 4, []
        for numbers, _ in self.parts:  # All the peeked logits go behind all the numbers.
            owners += [numbers.repeat(WIDTH), (numbers + len(peeks_R)).repeat(peeks_R[numbers])]
        results_N = np.concatenate([result.numpy() for _, result in self.parts])
        return bytes(results_N[np.concatenate(owners).argsort(kind="stable")])

    @cached_property
    def _rows(self) -> list[Row]:
        return list(self.plan.rows.rows())


class Adapter:
    def __init__(self, runner: Any) -> None:
        self.device, self.sampler = runner.device, sampler_of(runner)
        self.runner = runner
        self.draws: Draws | None = None  # Of the step that is being sampled.
        require("model runner", runner)
        require("asynchronous output", AsyncModelRunnerOutput)
        around(runner, "sample_tokens", self._sample_tokens)

    def takes_drafts(self) -> bool:
        """Some attention backends treat a whole batch as prefill once a request has two tokens."""
        groups = chain.from_iterable(self.runner.attn_groups)
        builders = chain.from_iterable(group.metadata_builders for group in groups)
        return all(builder.reorder_batch_threshold is None for builder in builders)

    def draw(self, logits_BV: Tensor, source_R: Ints, target_BV: Tensor) -> None:
        """`source_R` gives each row's logits, or is negative if they are not among these.

        The rows that `target_BV` has too are made to yield the tokens drawn.
        """
        draws = self.draws
        assert draws
        if not len(numbers := np.flatnonzero(source_R >= 0)):
            return
        source_R = source_R[numbers]
        result_N = self.sampler.step(logits_BV, source_R, draws.rows(numbers))
        draws.parts.append((numbers, result_N.to("cpu", non_blocking=True)))
        tokens_R, is_draw_R = tokens_of(result_N, len(numbers)), draws.is_draw_R[numbers]
        draws.tokens.append((numbers, tokens_R))
        forced = np.flatnonzero(is_draw_R & (source_R < len(target_BV)))
        row_N, draw_N = to_device(np.stack([source_R[forced], forced]), self.device)
        target_BV.index_put_((row_N, tokens_R[draw_N]), target_BV.new_full((), _CERTAIN))

    def accept(self, place_K: Ints, sampled_B: Tensor) -> Tensor:
        """Return each request's tokens, padded with -1: one more for each guess that was right.

        `place_K` has each rollout's place in the batch, and `sampled_B` what vLLM took first.
        """
        draws = self.draws
        assert draws
        if not (longest := int(draws.drafted_K.max(initial=0))):
            return sampled_B.unsqueeze(1)
        numbers = np.concatenate([numbers for numbers, _ in draws.tokens])
        # For each place of the result: where its token is among the draws, and what was guessed.
        layout = np.full((2, len(sampled_B), longest + 1), -1)
        layout[0] = len(numbers) + np.arange(len(sampled_B))[:, None]
        own = np.flatnonzero(draws.is_draw_R[numbers])
        owner_N, offset_N = draws.owner_R[numbers[own]], draws.offset_R[numbers[own]]
        layout[0, place_K[owner_N], offset_N] = own
        is_guessed = draws.is_draw_R & (draws.offset_R < draws.drafted_K[draws.owner_R])
        guessed = place_K[draws.owner_R[is_guessed]], draws.offset_R[is_guessed]
        layout[1][guessed] = draws.drafts_N
        index_BD, guess_BD = to_device(layout, self.device)
        tokens_BD = torch.cat([*(tokens for _, tokens in draws.tokens), sampled_B.long()])[index_BD]
        right_BD = (tokens_BD == guess_BD).cumprod(1)
        tokens_BD[:, 1:].masked_fill_(right_BD[:, :-1] == 0, -1)
        return tokens_BD.to(sampled_B.dtype)

    def _sample_tokens(self, sample_tokens: Callable[[Any], Any], given: Any) -> Any:
        if not isinstance(given, Sampling):
            return sample_tokens(given)
        with torch.inference_mode():
            self.sampler.upload(given.plan.uploads)
        self.draws = draws = Draws(given.plan)
        try:
            output = sample_tokens(given.theirs)
        finally:
            self.draws = None
        if isinstance(output, AsyncModelRunnerOutput):
            # vLLM's own copy to the host is queued behind ours, and `get_output` waits for it.
            around(output, "get_output", lambda get_output: _with_results(get_output(), draws))
            return output
        return _with_results(output, draws)


def _with_results(output: Any, draws: Draws) -> Any:
    if draws.parts:
        output.pooler_output = [draws.results()]
    return output
