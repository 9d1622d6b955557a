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
# So a hopeful value is the mean raised by a margin, its spread, and a term for few lessons.
_MARGIN = 0.3
_PRIOR_SHARE = 0.65  # An unseen token is hoped to pay this share of the usual loss.


class Table(NamedTuple):
    """Log values for one position, also packed for the sampler."""

    by_token: dict[int, float]
    tokens: bytes = b""
    values: bytes = b""
    default: float = 0.0

    @classmethod
    def of(cls, by_token: dict[int, float], default: float) -> "Table":
        tokens = np.array(list(by_token), np.int32).tobytes()
        return cls(
            by_token, tokens, np.array(list(by_token.values()), np.float32).tobytes(), default
        )


NO_VALUES = Table({})


class _Position:
    __slots__ = ("distances", "moments", "tables")

    def __init__(self) -> None:
        self.moments: dict[int, tuple[int, float, float]] = {}  # Count, mean and variance.
        self.distances: dict[int, float] | None = None
        self.tables: dict[tuple[float, bool], Table] = {}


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

    def table(
        self, key: int, beta: float, hopeful: bool, distances: Callable[[], dict[int, float]]
    ) -> Table:
        """Return the best guess of each value, or a hopeful one.

        `distances` gives each allowed token's distance to an end: the prior for unseen ones.
        """
        if (position := self._positions.get(key)) is None or not position.moments:
            return NO_VALUES
        if (beta, hopeful) not in position.tables:
            if position.distances is None:
                position.distances = distances()
            if len(position.tables) > 4:
                position.tables.clear()
            rate = (_PRIOR_SHARE if hopeful else 1) * self._loss / (self._bytes + 100)
            values = {token: -rate * far for token, far in position.distances.items()}
            for token, (count, mean, variance) in position.moments.items():
                margin = _MARGIN + math.sqrt(variance) + 1 / math.sqrt(count)
                values[token] = mean + margin * hopeful
            seen = position.moments.values()
            usual = sum(count * mean for count, mean, _ in seen) / sum(
                count for count, _, _ in seen
            )
            scaled = {token: beta * min(value, 0) for token, value in values.items()}
            position.tables[beta, hopeful] = Table.of(
                scaled, 0 if hopeful else beta * min(usual, 0)
            )
        return position.tables[beta, hopeful]
