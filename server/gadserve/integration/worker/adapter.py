"""What the adapters to both model runners share: draw a step's rows, and send the results back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.outputs import AsyncModelRunnerOutput

from gadserve.integration.hooks import around, require
from gadserve.integration.wire import Sampling
from gadserve.integration.worker.reserving import sampler_of
from gadserve.rollout.host import Entry
from gadserve.sampler.core import tokens_of, unpack
from gadserve.sampler.rows import Row
from gadserve.sampler.transfer import to_device

_CERTAIN = 1e9  # Rollouts are greedy to vLLM, so this logit makes it take our token.
_Results = list[tuple[dict[str, slice], list[Row], Tensor]]


class Adapter:
    def __init__(self, runner: Any) -> None:
        self.device, self.sampler = runner.device, sampler_of(runner)
        self.runner = runner
        self.entries: dict[str, Entry] = {}
        self._results: _Results = []
        self._tokens_R = torch.empty(0)
        self._draws: dict[str, list[int]] = {}  # For each offset of a draft: its draw in R.
        require("model runner", runner)
        require("asynchronous output", AsyncModelRunnerOutput)
        around(runner, "sample_tokens", self._sample_tokens)

    def draw(
        self, logits_BV: Tensor, sources: Mapping[str, Sequence[int]], target_BV: Tensor
    ) -> None:
        """`sources` gives each rollout's rows of logits by offset. The rows that `target_BV`
        has too are made to yield the tokens drawn."""
        rows, flat, spans, self._draws = list[Row](), list[int](), {}, {}
        for key, places in sources.items():
            entry, first = self.entries[key], len(rows)
            rows += entry.rows
            flat += [places[offset] for offset in entry.offsets]
            spans[key] = slice(first, len(rows))
            # A probe comes before the draw at its offset.
            self._draws[key] = list({o: first + i for i, o in enumerate(entry.offsets)}.values())
        if not rows:
            return
        result_N = self.sampler.step(logits_BV, flat, rows)
        self._tokens_R = tokens_of(result_N, len(rows))
        self._results.append((spans, rows, result_N.to("cpu", non_blocking=True)))
        forced = [
            (flat[i], i)
            for draws in self._draws.values()
            for i in draws
            if flat[i] < len(target_BV)
        ]
        row_N, draw_N = to_device(np.array(forced).T, self.device)
        target_BV.index_put_((row_N, self._tokens_R[draw_N]), target_BV.new_full((), _CERTAIN))

    def accept(self, keys: Sequence[str], sampled_B: Tensor) -> Tensor | None:
        """Return each request's tokens, padded with -1: one more for each guess that was right."""
        drafts = {
            b: e.draft for b, key in enumerate(keys) if (e := self.entries.get(key)) and e.draft
        }
        if not drafts:
            return None
        width, count = 1 + max(map(len, drafts.values())), len(self._tokens_R)
        layout = np.full((2, len(keys), width), -1)
        layout[0] = count + np.arange(len(keys))[:, None]
        for b, draft in drafts.items():
            layout[0, b, : len(draft) + 1] = self._draws[keys[b]]
            layout[1, b, : len(draft)] = draft
        index_BK, guess_BK = to_device(layout, self.device)
        tokens_BK = torch.cat([self._tokens_R, sampled_B.long()])[index_BK]
        right_BK = (tokens_BK == guess_BK).cumprod(1)
        tokens_BK[:, 1:].masked_fill_(right_BK[:, :-1] == 0, -1)
        return tokens_BK.to(sampled_B.dtype)

    def _sample_tokens(self, sample_tokens: Callable[[Any], Any], given: Any) -> Any:
        if not isinstance(given, Sampling):
            return sample_tokens(given)
        with torch.inference_mode():
            self.sampler.upload(given.plan.uploads)
        self.entries, self._results = given.plan.entries, []
        try:
            output = sample_tokens(given.theirs)
        finally:
            self.entries = {}
        if isinstance(output, AsyncModelRunnerOutput):
            # vLLM's own copy to the host is queued behind ours, and `get_output` waits for it.
            results = self._results
            around(output, "get_output", lambda get_output: _with_results(get_output(), results))
            return output
        return _with_results(output, self._results)


def _with_results(output: Any, results: _Results) -> Any:
    if results:
        lists = [(spans, unpack(result, rows)) for spans, rows, result in results]
        output.pooler_output = [
            {key: rows[span] for spans, rows in lists for key, span in spans.items()}
        ]
    return output
