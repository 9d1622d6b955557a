"""Values learned across requests: how likely a valid end is, by grammar position and token.

A value that is too high costs a rejection, and one that is too low hides its branch. So a value
claims no more than its evidence shows:

- Evidence is counted by context, so that one prompt sent many times counts once. Two prompts
  may share a context, so within one a value falls only while all its evidence has one fingerprint.
- A value is raised by its spread over the contexts, and the more if they are few.
- A value fades unless it is confirmed, so that a branch which it hides is tried again. It lasts
  for as many lessons as came before it, so the first callers mislead no more than their number.
- A prompt that is unlike the recent contexts is searched with no values at all.
"""

import math
from array import array
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from gadserve import tuning
from gadserve.rollout.contexts import Contexts, context_of
from gadserve.rollout.messages import Lesson
from gadserve.rollout.recent import remember, renewed

_POSITIONS = 8192
_TOKENS_A_POSITION = 256
_NO_LOSS = -0.02


class Table(NamedTuple):
    """Log values for one position, also packed for the sampler."""

    by_token: dict[int, float]
    tokens: bytes = b""
    values: bytes = b""
    default: float = 0.0

    @classmethod
    def of(cls, by_token: dict[int, float], default: float) -> "Table":
        tokens, values = array("i", by_token), array("f", by_token.values())
        return cls(by_token, tokens.tobytes(), values.tobytes(), default)


NO_VALUES = Table({})


class _Evidence:
    """What one token at one position was worth, in each context that tried it."""

    __slots__ = ("found", "learned_at", "mean", "spread", "teachers")

    def __init__(self) -> None:
        self.found: dict[int, float] = {}
        self.teachers: dict[int, int | None] = {}  # Each context's fingerprint, if it has but one.
        self.mean = self.spread = 0.0
        self.learned_at = 0

    def add(self, context: int, teacher: int, value: float, now: int) -> None:
        if value > self.mean + tuning.VALUE_SURPRISE * (1 + self.spread):
            self.found.clear()
        before = self.found.get(context, value)
        is_alone = self.teachers.get(context, teacher) == teacher
        remember(self.teachers, context, teacher if is_alone else None, tuning.RECENT_CONTEXTS)
        lowest = before + tuning.VALUE_FALL * (value - before) if is_alone else before
        remember(self.found, context, max(value, lowest), tuning.RECENT_CONTEXTS)
        values, self.learned_at = self.found.values(), now
        self.mean = sum(values) / len(values)
        self.spread = math.sqrt(max(sum([x * x for x in values]) / len(values) - self.mean**2, 0))

    def upper_bound(self, spreads: float) -> float:
        count = len(self.found)
        bound = self.mean + spreads * self.spread + 1 / math.sqrt(count)
        if count <= tuning.FEW_CONTEXTS:
            bound = max(bound, *self.found.values())
        return bound + tuning.VALUE_MARGIN

    def strength(self, now: int) -> float:
        """Near 1 for most of the value's life, and 0 after it."""
        life = min(max(self.learned_at, tuning.SHORTEST_VALUE_LIFE), tuning.LONGEST_VALUE_LIFE)
        return max(1 - (max(now - self.learned_at, 0) / life) ** 8, 0)


class _Position:
    __slots__ = ("contexts", "evidence", "tables", "tables_at")

    def __init__(self) -> None:
        self.contexts = Contexts()  # Those of the segment that last came by.
        self.evidence: dict[int, _Evidence] = {}
        self.tables: dict[tuple[float, bool], Table] = {}
        self.tables_at = 0


class Values:
    def __init__(self) -> None:
        self._positions: dict[int, _Position] = {}
        self._segments: dict[int, Contexts] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def learn(self, lessons: Iterable[Lesson]) -> None:
        for lesson in lessons:
            start, fingerprint = lesson.context.position, lesson.context.fingerprint
            contexts = renewed(self._segments, start, Contexts, _POSITIONS)
            context = context_of(fingerprint)
            contexts.add(context, fingerprint)
            for key, token, value in lesson.values:
                position = renewed(self._positions, key, _Position, _POSITIONS)
                position.contexts, known = contexts, position.evidence
                if token not in known and len(known) < _TOKENS_A_POSITION:
                    known[token] = _Evidence()
                if token in known:
                    known[token].add(context, hash(fingerprint), value, contexts.lessons)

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
            is_neutral = min(default, *values.values()) > _NO_LOSS
            table = NO_VALUES if is_neutral else Table.of(scaled, beta * min(default, 0))
            position.tables[beta, optimistic] = table
        return position.tables[beta, optimistic]


def _optimistic(position: _Position) -> tuple[dict[int, float], float]:
    spreads = max(tuning.VALUE_SPREADS * math.log(len(position.evidence)), 1)
    now = position.contexts.lessons
    values = {
        token: evidence.upper_bound(spreads) * evidence.strength(now)
        for token, evidence in position.evidence.items()
    }
    return values, 0.0


def _best_guess(position: _Position) -> tuple[dict[int, float], float]:
    """A token that was never tried is taken to be worth what the others are."""
    values = {token: each.mean for token, each in position.evidence.items()}
    return values, fmean(values.values())
