"""Draw from the tree, and send a rollout wherever a draw leaves it."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any, Protocol

from msgspec.structs import replace

from gadserve.constraint.spec import Built
from gadserve.errors import BudgetExhausted, ChecksFailed
from gadserve.rollout.messages import End, Ending, Fork, Lesson, Report, Settings, Start, Verdict
from gadserve.search import endgame, estimates
from gadserve.search.tree import Landing, Node, Tree

_ALONE = 3  # After this many rejections in a row, scouts explore beside each draw.
_MOST_SCOUTS = 7
_MOST_DEAD_ENDS = 64
_ENDGAME_SHARE = 0.6  # Of the budget, in `auto`.
_NO_DRAW = (
    "No exact draw was accepted within {} tokens. Raise alignment.budget, describe the format "
    "in the prompt, or use alignment.mode auto."
)
_NO_TEXT = "No text that the model can write fits the constraint and the sampling settings."


class Rollouts(Protocol):
    """The model after one prompt."""

    def run(self, settings: Settings, start: Start) -> AsyncGenerator[tuple[Report, Sequence[Any]]]:
        """Yield reports, each with any log-probabilities of its steps. The last has the ending.

        Closing the generator must end the rollout.
        """

    def size(self, token: int) -> int:
        """Return the bytes of text that a token adds."""

    def under(self, built: Built) -> "Rollouts":
        """Return the same model for the settings of another grammar."""


@dataclass
class Spent:
    rollouts: int = 0
    tokens: int = 0
    recomputed: int = 0
    mask_seconds: float = 0.0

    def add(self, other: "Spent") -> None:
        for name, amount in vars(other).items():
            setattr(self, name, getattr(self, name) + amount)


class Search:
    """Draws one after another from a shared tree. Each accepted one is independent of the past."""

    def __init__(
        self,
        rollouts: Rollouts,
        settings: Settings,
        random: Random,
        budget: int,
        exact: bool,
        doubt: Callable[[list[int]], int | None] | None = None,
    ) -> None:
        """`doubt` reads a rejected text, and may say how many of its bytes are to blame."""
        self.rollouts, self.settings, self.random = rollouts, settings, random
        self.budget, self.exact, self._doubt = budget, exact, doubt
        self.tree = Tree(greedy=not settings.temperature)
        self._first = self.tree.settle(settings.prefill, rollouts.size)  # Where draws begin.
        self.spent = Spent()
        self.gave_up = False  # The budget ended before the draw was accepted.
        self._grown: list[Node] = []

    def next_draw(self) -> None:
        self.spent, self.gave_up = Spent(), False

    def revises(self, tip: Node) -> bool:
        """Whether the mode and the budget allow for going back from `tip`."""
        return self.settings.horizon != 0 and self._left(tip) > 0

    def lessons(self) -> list[Lesson]:
        """Return what the rollouts since the last call found out."""
        grown, self._grown = self._grown, []
        return estimates.lessons(grown)

    async def draw(self, root: Node) -> AsyncGenerator[Node]:
        """Draw a text that goes on from `root`. Yield each node as it is settled, then a leaf.

        Only a dead end, where no token can follow, takes a settled node back.
        """
        root = root if root.parent else self._first
        avoid: Node | None = None
        rejections = dead_ends = 0  # Rejections count from when `root` last moved.
        if self.exact and self.settings.spans and not root.visited:
            await self.explore(root, Start())  # Whole and unchosen, for the valid-but-wrong rate.
        while not root.ending:
            if root.weight == -math.inf:
                if root is self._first or not root.parent:
                    raise ChecksFailed(_NO_TEXT, violations=[])
                yield (root := root.parent)
                continue
            # The budget is tested before a draw begins, and one that has begun is finished.
            left = self._left(root)
            if not rejections:
                # A field leaves half of the budget to those after it.
                floor = left // 2 if self.settings.field_cuts else 0
                reserve = 0 if self.exact else floor + (left - floor) * _ENDGAME_SHARE
            searching = avoid is not None or left > reserve or (self.exact and left == 0)
            self.gave_up |= not searching
            if not searching and self.exact:
                raise BudgetExhausted(_NO_DRAW.format(self.budget))
            if searching or not rejections:
                landing = self.tree.descend(root, self.random, avoid)
            else:
                landing = await self._settle(root, floor)
            avoid = None
            if not landing.untried:
                rejections = 0
                yield (root := landing.node)
                continue

            start, expected = landing.node, landing.node.rest
            count = min(rejections - _ALONE + 1, int(left - reserve) // 16)
            scouts = self._scouts(root, start, count)
            order = Start(
                floor=root.depth,
                test=searching,
                expected=expected if start.visited or not start.step.cut else None,
                others=self.tree.beside(root, start),
                redraws=0 if scouts else left,
                pristine=not self._first.visited,
            )
            try:
                async with aclosing(self._roll(start, order)) as tips:
                    async for tip, verdict in tips:  # noqa: B007
                        if tip is not start and tip.step.floor > root.depth:
                            rejections = 0
                            root = tip.back_to(tip.step.floor)
                            if not root.ending and (root.children or root.rest > -math.inf):
                                yield root
                await asyncio.gather(*scouts)
            finally:
                for scout in scouts:
                    scout.cancel()
            if root.ending:
                yield root
            elif verdict:
                avoid = tip.parent if verdict == Verdict.LEFT else None
                rejections += 1
            elif tip.rest > -math.inf:  # The draw was void, and is made again with no values.
                continue
            elif (dead_ends := dead_ends + 1) > _MOST_DEAD_ENDS:
                raise ChecksFailed(_NO_TEXT, violations=[])

    async def explore(self, node: Node, order: Start) -> None:
        """Grow the tree from the untried tokens of `node`. This is no draw."""
        async for _ in self._roll(node, order):
            pass

    def _left(self, root: Node) -> int:
        return self.budget - max(self.spent.tokens - (root.depth - self._first.depth), 0)

    async def _settle(self, root: Node, floor: int) -> Landing:
        """Explore until the budget is down to `floor`, then choose by the mass to be expected."""
        while self._left(root) > floor and (orders := endgame.next_round(self.tree, root)):
            await asyncio.gather(*(self.explore(*order) for order in orders))
        landings = endgame.prospects(self.tree, root) or [Landing(root, untried=True)]
        return landings[self.tree.pick([landing.mass for landing in landings], self.random)]

    def _scouts(self, root: Node, taken: Node, count: int) -> list[asyncio.Task[None]]:
        """Explore the heaviest untried branches while a draw runs: a batch costs little more."""
        if (count := min(count, _MOST_SCOUTS)) <= 0:
            return []
        exits = (e for e in self.tree.frontier(root) if e.untried and e.node is not taken)
        chosen = list(islice(exits, count + 1))
        return [
            asyncio.create_task(
                self.explore(node, Start(give_up=chosen[-1].mass - (mass - node.rest) - 1))
            )
            for node, _, mass in chosen[:-1]
        ]

    def _blame(self, tip: Node) -> None:
        if self._doubt and (offset := self._doubt([node.step.token for node in tip.lineage()])):
            self.tree.mark_down(tip, offset)

    def _branch(self, node: Node, fork: Fork) -> None:
        for step, whole in fork.steps:
            child = self.tree.grow(node, step, self.rollouts.size(step.token))
            child.ending = Ending(End.STOP) if whole else None
            self._grown.append(child)
        node.rest = fork.rest

    async def _roll(self, start: Node, order: Start) -> AsyncGenerator[tuple[Node, Verdict]]:
        """Add a rollout to the tree. Yield its tip as it grows, and the verdict so far."""
        context = start.segment_start().context
        order = replace(
            order,
            prefix=[node.step.token for node in start.lineage()],
            banned=[child.step.token for child in start.children],
            seed=self.random.getrandbits(63),
            novel=context.novel if context else None,
        )
        tip = start
        self.spent.rollouts += 1
        try:
            async with aclosing(self.rollouts.run(self.settings, order)) as reports:
                async for report, logprobs in reports:
                    for index, step in enumerate(report.steps):
                        tip = self.tree.grow(tip, step, self.rollouts.size(step.token))
                        self._grown.append(tip)
                        tip.logprobs = logprobs[index] if logprobs else None
                    self.spent.tokens += len(report.steps)
                    if ending := report.ending:
                        self.spent.mask_seconds += ending.mask_seconds
                        self.spent.recomputed += ending.recomputed
                        if ending.kind in (End.STUCK, End.REFUSED):
                            tip.rest = -math.inf
                        elif ending.kind == End.NOVEL:
                            tip.segment_start().context = ending.context
                            self.spent.tokens += 1
                        elif ending.kind != End.PAUSED:
                            tip.ending = ending
                        for fork in ending.forks:
                            self._branch(tip.back_to(fork.depth), fork)
                        if ending.verdict:
                            self._blame(tip)
                    yield tip, ending.verdict if ending else Verdict.ACCEPTED
        finally:
            self.tree.reweigh(tip, start)
