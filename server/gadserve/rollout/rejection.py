"""Accept or reject a draw while it is being made, so that a sunk rollout stops at once."""

import math
from collections import deque
from collections.abc import Callable
from random import Random

from gadserve import tuning
from gadserve.rollout.kinds import Draw, Scout, Start
from gadserve.rollout.masses import combining, log_add
from gadserve.rollout.messages import Verdict
from gadserve.rollout.settings import Settings


class RejectionTest:
    """A draw survives with its weight: the mass that it found over the mass that was expected."""

    def __init__(self, settings: Settings, start: Start, random: Random) -> None:
        self._greedy, self._horizon = settings.sampling.greedy, settings.segmentation.horizon
        self._combine = combining(self._greedy)
        self._add: Callable[[float, float], float] = max if self._greedy else log_add
        self._start, self._random = start, random
        self._draw = start.kind if isinstance(start.kind, Draw) else Draw()
        self._scout = start.kind if isinstance(start.kind, Scout) else None
        self._expected = self._draw.expected
        self._others = deque(self._draw.others)
        self._path = self._weight = 0.0
        self._threshold = self._log_uniform()
        self.settled = self._draw.settled  # How many tokens no rejection can take back.

    @property
    def can_reject(self) -> bool:
        return self._draw.may_reject or self._scout is not None

    def step(
        self, depth: int, score: float, value: float, rest: float, cut: bool, judged: bool
    ) -> Verdict | None:
        """Take in the draw of the token at `depth`. An unjudged loss waits for the next step."""
        found = self._add(score + value, rest)
        if self._expected is not None:
            self._weight += found - self._expected
        mass = self._path + found
        if self._scout and (cut or mass < self._scout.least_mass):
            return Verdict.REJECTED
        if judged and self._draw.may_reject and (verdict := self._judge(depth, mass)):
            return verdict
        if cut:
            self.settled, self._expected = depth + 1, None
            self._others.clear()
            if self._weight:
                self._begin_next_draw()
        else:
            self._others.append((depth, self._path + rest))
            self._expected = value
            if self._horizon is not None and depth + 1 - self._horizon > self.settled:
                self._settle(depth + 1 - self._horizon)
        self._path += score
        return None

    def _settle(self, count: int) -> None:
        self.settled = count
        while self._others and self._others[0][0] < count:
            self._others.popleft()

    def _judge(self, depth: int, mass: float) -> Verdict | None:
        if not self._greedy and self._weight >= self._threshold:
            return None
        others = self._combine(mass for _, mass in self._others)
        if self._greedy:
            return Verdict.REJECTED if mass < others - tuning.REGRET_TIE else None
        made = depth - len(self._start.prefix)
        tree_knows_better = not made and bool(self._start.banned)
        if made >= self._draw.redraws or tree_knows_better:
            return Verdict.REJECTED
        # The next draw from the tree often comes straight back here. Settling that now saves
        # stopping the rollout only to start it again.
        if self._log_uniform() > mass - log_add(mass, others):
            return Verdict.LEFT
        self._begin_next_draw()
        return None

    def _begin_next_draw(self) -> None:
        self._weight, self._threshold = 0.0, self._log_uniform()

    def _log_uniform(self) -> float:
        return math.log(1 - self._random.random())
