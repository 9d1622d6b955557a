"""Values learned across requests: how likely a valid end is, by grammar position and token.

A value that is too high costs a rejection, and one that is too low hides its branch. So a value
claims no more than its evidence shows:

- Evidence is counted by context, so that one prompt sent many times counts once.
- A value is the highest that any recent context found.
- A lesson expires, and then its branch is tried again.
- A prompt that is unlike the recent contexts is searched with no values at all.
"""

import math, os
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from gadserve.rollout.contexts import Contexts, context_of, remember
from gadserve.rollout.messages import Lesson

_POSITIONS = 8192
_TOKENS_A_POSITION = 256
_LIFETIME = int(os.environ.get("LIFE", 256))  # In later lessons on the same segment.
_ENOUGH_CONTEXTS = int(os.environ.get("ENOUGH", 3))  # A value that fewer have confirmed counts in proportion.
_MARGIN = float(os.environ.get("MARGIN", 0.1))


SD=float(os.environ.get("SD",1));FEW=float(os.environ.get("FEW",1))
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


class _Evidence:
    """What one token at one position was worth, in each context that tried it."""

    __slots__ = ("found", "highest", "learned_at")

    def __init__(self) -> None:
        self.found: dict[int, float] = {}
        self.highest, self.learned_at = 0.0, 0

    def add(self, context: int, value: float, now: int) -> None:
        remember(self.found, context, value)
        v = list(self.found.values()); m = sum(v)/len(v); sd = math.sqrt(sum((x-m)**2 for x in v)/len(v))
        self.highest, self.learned_at = m + SD*sd + FEW/math.sqrt(len(v)), now


class _Position:
    __slots__ = ("contexts", "evidence", "tables", "tables_at")

    def __init__(self) -> None:
        self.contexts = Contexts()  # Those of the segment that last came by.
        self.evidence: dict[int, _Evidence] = {}
        self.tables: dict[tuple[float, bool], Table] = {}
        self.tables_at = 0


class Values:
    def __init__(self) -> None:
        self._positions: LRUCache[int, _Position] = LRUCache(_POSITIONS)
        self._segments: LRUCache[int, Contexts] = LRUCache(_POSITIONS)

    def __len__(self) -> int:
        return len(self._positions)

    def learn(self, lessons: Iterable[Lesson]) -> None:
        for lesson in lessons:
            contexts = self._segments.setdefault(lesson.context.position, Contexts())
            contexts.add(lesson.context.fingerprint)
            context = context_of(lesson.context.fingerprint)
            for key, token, value in lesson.values:
                position = self._positions.setdefault(key, _Position())
                position.contexts = contexts
                if token in position.evidence or len(position.evidence) < _TOKENS_A_POSITION:
                    evidence = position.evidence.setdefault(token, _Evidence())
                    evidence.add(context, value, contexts.lessons)

    def is_novel(self, start: int, fingerprint: bytes) -> bool:
        """Whether what was learned on the segment that starts here says nothing of this prompt."""
        contexts = self._segments.get(start)
        return contexts is None or not contexts.cover(fingerprint)

    def table(self, key: int, beta: float, optimistic: bool) -> Table:
        """Return the best guess of each value, or an optimistic one for a search to correct."""
        if (position := self._positions.get(key)) is None:
            return NO_VALUES
        if position.tables_at != position.contexts.lessons or len(position.tables) > 4:
            position.tables.clear()
            position.tables_at = position.contexts.lessons
        if (beta, optimistic) not in position.tables:
            build = _optimistic if optimistic else _best_guess
            values, default = build(position)
            scaled = {token: beta * min(value, 0) for token, value in values.items()}
            position.tables[beta, optimistic] = Table.of(scaled, beta * min(default, 0))
        return position.tables[beta, optimistic]


def _optimistic(position: _Position) -> tuple[dict[int, float], float]:
    contexts, values = position.contexts, {}
    needed = min(len(contexts), _ENOUGH_CONTEXTS)
    for token, evidence in position.evidence.items():
        confirmed = min(len(evidence.found) / needed, 1)
        fresh = 1 - (abs(contexts.lessons - evidence.learned_at) / _LIFETIME) ** 2
        values[token] = evidence.highest * confirmed * max(fresh, 0) + _MARGIN
    return values, 0.0


def _best_guess(position: _Position) -> tuple[dict[int, float], float]:
    """A token that was never tried is taken to be worth what the others are."""
    values = {token: fmean(each.found.values()) for token, each in position.evidence.items()}
    return values, fmean(values.values())
