"""An entailment model in the API process. It runs on the CPU, since vLLM has the GPU's memory."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from gadserve.judging.base import Pair
from gadserve.judging.labels import entailment_among

_WINDOW = 512  # Tokens, of evidence and claim together.
_LONGEST_CLAIM = 320
_OVERLAP = 64
_ALIKE = 32  # Texts whose lengths differ by less are padded and run together.


class EntailmentModel:
    def __init__(self, name: str) -> None:
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
        self._model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
        numbers = {label: number for number, label in self._model.config.id2label.items()}
        self._entailment = numbers[entailment_among(numbers)]
        self._thread = ThreadPoolExecutor(1, "gadserve-judge")

    async def score(self, pairs: list[Pair]) -> list[float]:
        return await asyncio.wrap_future(self._thread.submit(self._score, pairs))

    def _score(self, pairs: list[Pair]) -> list[float]:
        """Long evidence is read in windows, and the one that supports the claim best counts."""
        windows = [(each, n) for n, pair in enumerate(pairs) for each in self._windows(pair)]
        windows.sort(key=_size_class)
        scores = [0.0] * len(pairs)
        for _, alike in groupby(windows, _size_class):
            inputs, numbers = zip(*alike, strict=True)
            for number, score in zip(numbers, self._run(list(inputs)), strict=True):
                scores[number] = max(scores[number], score)
        return scores

    def _windows(self, pair: Pair) -> list[dict[str, list[int]]]:
        """A claim that is too long to be read whole gets none, and so no support."""
        if len(self._tokenizer.tokenize(pair.claim)) > _LONGEST_CLAIM:
            return []
        encoded = self._tokenizer(
            [pair.evidence],
            [pair.claim],
            truncation="only_first",
            max_length=_WINDOW,
            stride=_OVERLAP,
            return_overflowing_tokens=True,
        )
        del encoded["overflow_to_sample_mapping"]
        return [
            dict(zip(encoded, each, strict=True)) for each in zip(*encoded.values(), strict=True)
        ]

    @torch.inference_mode()
    def _run(self, windows: list[dict[str, list[int]]]) -> list[float]:
        logits_BL = self._model(**self._tokenizer.pad(windows, return_tensors="pt")).logits
        return list(logits_BL.softmax(-1)[:, self._entailment].tolist())


def _size_class(numbered: tuple[dict[str, list[int]], int]) -> int:
    return len(numbered[0]["input_ids"]) // _ALIKE
