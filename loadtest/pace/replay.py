"""The sampler on a simulated device: its rows are really packed, and drawn from a recording."""

import itertools
import math
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from gadserve.integration.tokens import load_vocabulary
from gadserve.rollout.plan import pool_size
from gadserve.sampler.columns import Columns
from gadserve.sampler.core import Sampler
from gadserve.sampler.packing import Sources, pack
from gadserve.sampler.rows import Row, Upload
from gadserve.sampler.transfer import to_device
from numpy.typing import NDArray
from torch import Tensor
from vllm.config import VllmConfig

from loadtest.pace.clock import Clock
from loadtest.pace.recording import Node, Odds, Recording

_CLOSERS = (b'"', b"}", b"]", b";", b")", b"'", b",")
_UNRECORDED = -40.0


class Text(NamedTuple):
    recording: Recording
    node: Node | None  # None where it has left the recording.
    ending: list[int]  # Its last tokens.


class _Mask(NamedTuple):
    allows: Callable[[int], bool]
    content: bytes


class ReplayingSampler(Sampler):
    def __init__(self, config: VllmConfig, clock: Clock) -> None:
        vocabulary = load_vocabulary(config)
        capacity = pool_size(config.scheduler_config.max_num_seqs)
        super().__init__(capacity, vocabulary.size, torch.device("cpu"), fused=True)
        self._clock, self._size = clock, vocabulary.size
        self._closers = [*vocabulary.stops, *map(vocabulary.ids.__getitem__, _CLOSERS)]
        self._masks: dict[int, _Mask] = {}
        self._odds: dict[tuple[Node | None, bytes, float], Odds | None] = {}

    def begin(self, texts: list[Text], tokens: NDArray[np.int64]) -> None:
        """Take each row's text. `tokens` gets what is drawn there."""
        self._texts, self._tokens = texts, tokens

    def upload(self, uploads: Sequence[Upload]) -> None:
        super().upload(uploads)
        with self._clock.running(False):
            self._masks |= {each.place: _read(each) for each in uploads}

    def step(self, logits_BV: Tensor, sources: Sources, rows: Columns) -> Tensor:
        to_device(pack(sources, rows).words, logits_BV.device)
        with self._clock.running(False):
            drawn, peeked = array("f"), array("f")
            for source, row in zip(np.asarray(sources).tolist(), rows.rows(), strict=True):
                odds = self._odds_of(self._texts[source], row)
                drawn.extend(result := _draw(odds, row))
                self._tokens[source] = result[0]
                scale = row.temperature or 1
                peeked.extend(odds.logs.get(t, _UNRECORDED) * scale for t in array("i", row.peek))
            return torch.from_numpy(np.array(drawn + peeked))

    def _odds_of(self, text: Text, row: Row) -> Odds:
        mask, temperature = self._masks[row.mask], row.temperature or 1
        for node in itertools.chain([text.node], text.recording.alike(text.ending)):
            if (key := (node, mask.content, temperature)) not in self._odds:
                self._odds[key] = Odds.after(node, temperature, mask.allows) if node else None
            if odds := self._odds[key]:
                return odds
        tokens = itertools.chain(self._closers, range(self._size))
        return Odds.reluctant(next(filter(mask.allows, tokens), 0))


def _read(upload: Upload) -> _Mask:
    if bits := upload.bits:
        return _Mask(lambda token: bool(bits[token >> 3] >> (token & 7) & 1), bits)
    return _Mask(frozenset(array("i", upload.tokens)).__contains__, upload.tokens)


def _draw(odds: Odds, row: Row) -> tuple[float, ...]:
    """Return the numbers of a `Drawn`."""
    values = dict(zip(array("i", row.tokens), array("f", row.values), strict=True))
    masses = {token: x + values.get(token, row.default) for token, x in odds.logs.items()}
    token = max(masses, key=masses.__getitem__)
    if (top := masses[token]) == -math.inf:
        return 0, -math.inf, odds.best, odds.kept, -math.inf, odds.favourite
    weights = {token: math.exp(mass - top) for token, mass in masses.items()}
    if row.temperature:
        sums = list(itertools.accumulate(weights.values()))
        token = next(t for t, s in zip(weights, sums, strict=True) if s >= row.uniform * sums[-1])
    del weights[token]
    others = sum(weights.values()) if row.temperature else max(weights.values(), default=0)
    rest = top + math.log(others) if others else -math.inf
    return token, odds.logs[token], odds.best, odds.kept, rest, odds.favourite
