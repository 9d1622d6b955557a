"""Accept or reject a draw while it is being made, so that a sunk rollout stops at once."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from random import Random

from gadserve.rollout.messages import Settings, Start, Verdict

Combine = Callable[[Iterable[float]], float]
_TIE = 1e-4


def log_sum(terms: Iterable[float]) -> float:
    terms = list(terms)
    top = max(terms, default=-math.inf)
    return top if top == -math.inf else top + math.log(sum(math.exp(term - top) for term in terms))


def best(terms: Iterable[float]) -> float:
    return max(terms, default=-math.inf)


class Trial:
    """A draw survives with its weight: the mass that it found over the mass that was expected."""

    def __init__(self, settings: Settings, start: Start, random: Random) -> None:
        self._greedy, self._horizon = not settings.temperature, settings.horizon
        self._start, self._random = start, random
        self._expected, self.floor = start.expected, start.floor
        self._others = deque(start.others)
        self._path = self._weight = 0.0
        self._threshold = self._log_uniform()

    def step(
        self, depth: int, score: float, value: float, rest: float, cut: bool, judged: bool
    ) -> Verdict | None:
        """Take in the draw of the token at `depth`. An unjudged loss waits for the next step."""
        found = (best if self._greedy else log_sum)((score + value, rest))
        if self._expected is not None:
            self._weight += found - self._expected
        if self._start.give_up is not None and (cut or self._path + found < self._start.give_up):
            return Verdict.REJECTED
        if judged and self._start.test and (verdict := self._judge(depth, self._path + found)):
            return verdict
        self._others.append((depth, self._path + rest))
        self._path, self._expected = self._path + score, value
        if cut:
            self.floor, self._expected = depth + 1, None
            if self._weight:
                self._weight, self._threshold = 0.0, self._log_uniform()
        elif self._horizon is not None:
            self.floor = max(self.floor, depth + 1 - self._horizon)
        while self._others and self._others[0][0] < self.floor:
            self._others.popleft()
        return None

    def _judge(self, depth: int, mass: float) -> Verdict | None:
        if not self._greedy and self._weight >= self._threshold:
            return None
        others = (best if self._greedy else log_sum)(mass for _, mass in self._others)
        if self._greedy:
            return Verdict.REJECTED if mass < others - _TIE else None
        made = depth - len(self._start.prefix)
        if made >= self._start.redraws or (not made and self._start.banned):
            return Verdict.REJECTED
        # The next draw from the tree often comes straight back here. Settling that now saves
        # stopping the rollout only to start it again.
        if self._log_uniform() > mass - log_sum((mass, others)):
            return Verdict.LEFT
        self._weight, self._threshold = 0.0, self._log_uniform()
        return None

    def _log_uniform(self) -> float:
        return math.log(1 - self._random.random())
