"""Values learned across requests: how likely a valid end is, by grammar position and token."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from gadserve.rollout.messages import Lesson

_POSITIONS = 8192
_TOKENS_A_POSITION = 256
_MEMORY = 50  # The running mean weighs about this many lessons.
# A value that is too low hides its branch, and one that is too high only costs a rejection.
MARGIN = 0.3
SPREAD = 1.0
DOUBT = 2.0
PRIOR_SHARE = 0.3


class Table(NamedTuple):
    """Log values for one position, also packed for the sampler."""

    by_token: dict[int, float]
    tokens: bytes = b""
    values: bytes = b""

    @classmethod
    def of(cls, by_token: dict[int, float]) -> "Table":
        tokens = np.array(list(by_token), np.int32).tobytes()
        return cls(by_token, tokens, np.array(list(by_token.values()), np.float32).tobytes())


NO_VALUES = Table({})


class _Position:
    __slots__ = ("distances", "moments", "tables")

    def __init__(self) -> None:
        self.moments: dict[int, tuple[int, float, float]] = {}  # Count, mean and variance.
        self.distances: dict[int, float] | None = None
        self.tables: dict[float, Table] = {}


class Values:
    def __init__(self) -> None:
        self._positions: LRUCache[int, _Position] = LRUCache(_POSITIONS)
        self._loss = self._bytes = 0.0

    def __len__(self) -> int:
        return len(self._positions)

    def learn(self, lessons: Iterable[Lesson]) -> None:
        for key, token, value in lessons:
            position = self._positions.setdefault(key, _Position())
            if token in position.moments or len(position.moments) < _TOKENS_A_POSITION:
                count, mean, variance = position.moments.get(token, (0, 0.0, 0.0))
                rate, error = 1 / min(count + 1, _MEMORY), value - mean
                variance = (1 - rate) * (variance + rate * error**2)
                position.moments[token] = (count + 1, mean + rate * error, variance)
                position.tables.clear()
            if position.distances and token in position.distances:
                self._loss -= value
                self._bytes += position.distances[token]

    def table(self, key: int, beta: float, distances: Callable[[], dict[int, float]]) -> Table:
        """`distances` gives each allowed token's distance to an end, for the unseen ones."""
        if (position := self._positions.get(key)) is None:
            return NO_VALUES
        if beta not in position.tables:
            if position.distances is None:
                position.distances = distances()
            rate = PRIOR_SHARE * self._loss / (self._bytes + 100)
            values = {token: -rate * far for token, far in position.distances.items()}
            for token, (count, mean, variance) in position.moments.items():
                values[token] = (
                    mean + MARGIN + SPREAD * math.sqrt(variance) + DOUBT / math.sqrt(count)
                )
            lowered = {token: beta * value for token, value in values.items() if value < 0}
            position.tables = {beta: Table.of(lowered)}
        return position.tables[beta]
