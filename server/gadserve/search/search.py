"""Draw from the tree, and send a rollout wherever a draw leaves it."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from itertools import islice
from random import Random
from typing import Any, NamedTuple, Protocol

from gadserve import tuning
from gadserve.constraint.spec import Built
from gadserve.rollout.kinds import Draw, Kind, Scout, Start
from gadserve.rollout.messages import End, Ending, Fork, Lesson, Report, Step, Verdict
from gadserve.rollout.settings import Settings
from gadserve.search import endgame, estimates
from gadserve.search.errors import NoValidText, OutOfBudget
from gadserve.search.spending import Cap, Spent
from gadserve.search.tree import Landing, Node, Tree

_ALONE = 3  # After this many rejections in a row, scouts explore beside each draw.
_MOST_SCOUTS = 7
_TOKENS_A_SCOUT = 16  # About what one spends.
_MOST_DEAD_ENDS = 64  # And one more for each settled token.

# Reads the tokens of a rejected text, and may say how many of its bytes are to blame.
Blame = Callable[[list[int]], int | None]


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


class _Allowance(NamedTuple):
    """How far the budget may fall for one segment."""

    for_draws: float  # Below this, the endgame takes over.
    for_endgame: int  # The rest is kept for later segments.


class Search:
    """Draws one after another from a shared tree. Each accepted one is independent of the past."""

    def __init__(
        self,
        rollouts: Rollouts,
        settings: Settings,
        random: Random,
        budget: int,
        exact: bool,
        cap: Cap,
        blame: Blame | None = None,
    ) -> None:
        """With `exact`, no draw stands unless it is accepted."""
        self.rollouts, self.settings, self.random = rollouts, settings, random
        self.budget, self.exact, self._blame = budget, exact, blame
        self.tree = Tree(settings.sampling.greedy)
        self._first = self.tree.settle(settings.prefill, rollouts.size)  # Where draws begin.
        self.spent, self._cap = Spent(), cap
        self._charged = 0  # What this draw has taken from the cap.
        self.gave_up = False  # The budget ended before the draw was accepted.
        self._grown: list[Node] = []

    def next_draw(self) -> None:
        self.spent, self._charged, self.gave_up = Spent(), 0, False

    def revises(self, tip: Node) -> bool:
        """Whether the mode and the budget allow for going back from `tip`."""
        return self.settings.segmentation.horizon != 0 and self._left(tip) > 0

    def is_capped(self, settled: Node | None = None) -> bool:
        """Whether the request has spent all that the operator allows, beyond the settled text."""
        self._left(settled or self._first)
        return self._cap.left <= 0

    def lessons(self) -> list[Lesson]:
        """Return what the rollouts since the last call found out."""
        grown, self._grown = self._grown, []
        return estimates.lessons(grown)

    async def draw(self, root: Node) -> AsyncGenerator[Node]:
        """Draw a text that goes on from `root`. Yield each node as it is settled, then a leaf.

        Only a dead end, where no token can follow, takes a settled node back.
        """
        root = root if root.parent else self._first
        avoid: Node | None = None  # The next draw is known not to go this way.
        rejections = dead_ends = 0  # Rejections count from when `root` last moved.
        if self.exact and self.settings.spans and not root.visited:
            await self.explore(root, Draw())  # Whole and unchosen, for the valid-but-wrong rate.
        while not root.ending:
            if root.weight == -math.inf:
                yield (root := self._back_out_of(root))
                continue
            # The budget is tested before a draw begins, and one that has begun is finished.
            left = self._left(root)
            if not rejections:
                allowance = self._allowance(left)
            searching = avoid is not None or self._may_search(left, allowance)
            if searching or not rejections:
                landing = self.tree.descend(root, self.random, avoid)
            else:
                landing = await self._endgame(root, allowance.for_endgame)
            avoid = None
            if not landing.untried:
                rejections = 0
                yield (root := landing.node)
                continue

            start = landing.node
            affordable = int(left - allowance.for_draws) // _TOKENS_A_SCOUT
            scouts = self._scouts(root, start, min(rejections - _ALONE + 1, affordable))
            kind = self._draw_from(root, start, searching, redraws=0 if scouts else left)
            try:
                async with aclosing(self._roll(start, kind)) as tips:
                    async for tip, verdict in tips:  # noqa: B007
                        if tip is not start and tip.step.settled > root.depth:
                            rejections = 0
                            root = tip.back_to(tip.step.settled)
                            if not root.ending and (root.children or root.rest > -math.inf):
                                yield root
                await asyncio.gather(*scouts)
            finally:
                for scout in scouts:
                    scout.cancel()
            if root.ending:
                self._left(root)  # The text is the answer now, so the cap gets its tokens back.
                yield root
            elif verdict:
                avoid = tip.parent if verdict == Verdict.LEFT else None
                rejections += 1
            elif tip.rest > -math.inf:  # The draw was void, and is made again with no values.
                continue
            elif (dead_ends := dead_ends + 1) > _MOST_DEAD_ENDS + root.depth:
                raise NoValidText

    async def explore(self, node: Node, kind: Kind) -> None:
        """Grow the tree from the untried tokens of `node`. This is no draw."""
        async for _ in self._roll(node, kind):
            pass

    def _back_out_of(self, dead_end: Node) -> Node:
        if dead_end is self._first or not dead_end.parent:
            raise NoValidText
        return dead_end.parent

    def _left(self, root: Node) -> int:
        """The tokens of the settled text are no cost of the search."""
        extra = max(self.spent.tokens - (root.depth - self._first.depth), 0)
        cost = extra + self.spent.recomputed
        self._cap.left, self._charged = self._cap.left + self._charged - cost, cost
        return int(min(self.budget - extra, self._cap.left))

    def _allowance(self, left: int) -> _Allowance:
        if self.exact:
            return _Allowance(0, 0)
        # A field leaves half of the budget to those after it.
        kept = left // 2 if self.settings.segmentation.by_field else 0
        return _Allowance(kept + (left - kept) * tuning.ENDGAME_SHARE, kept)

    def _may_search(self, left: int, allowance: _Allowance) -> bool:
        if left > allowance.for_draws or (self.exact and left == 0):
            return True
        self.gave_up = True
        if self.exact:
            raise OutOfBudget
        return False

    def _draw_from(self, root: Node, start: Node, searching: bool, redraws: int) -> Draw:
        begins_segment = start.step.cut and not start.visited
        return Draw(
            settled=root.depth,
            may_reject=searching,
            expected=None if begins_segment else start.rest,
            others=self.tree.beside(root, start),
            redraws=redraws,
            first=not self._first.visited,
        )

    async def _endgame(self, root: Node, kept: int) -> Landing:
        """Explore until the budget is down to `kept`, then choose by the mass to be expected."""
        while self._left(root) > kept and (scouts := endgame.next_round(self.tree, root)):
            await asyncio.gather(*(self.explore(*scout) for scout in scouts))
        landings = endgame.prospects(self.tree, root) or [Landing(root, untried=True)]
        return landings[self.tree.pick([landing.mass for landing in landings], self.random)]

    def _scouts(self, root: Node, taken: Node, count: int) -> list[asyncio.Task[None]]:
        """Explore the heaviest untried branches while a draw runs: a batch costs little more."""
        if (count := min(count, _MOST_SCOUTS)) <= 0:
            return []
        exits = (e for e in self.tree.frontier(root) if e.untried and e.node is not taken)
        chosen = list(islice(exits, count + 1))
        return [
            asyncio.create_task(self.explore(node, Scout(chosen[-1].mass - (mass - node.rest) - 1)))
            for node, _, mass in chosen[:-1]
        ]

    async def _roll(self, start: Node, kind: Kind) -> AsyncGenerator[tuple[Node, Verdict]]:
        """Add a rollout to the tree. Yield its tip as it grows, and the verdict so far."""
        context = start.segment_start().context
        beginning = Start(
            kind,
            prefix=[node.step.token for node in start.lineage()],
            banned=[child.step.token for child in start.children],
            seed=self.random.getrandbits(63),
            novel=context.novel if context else None,
        )
        tip = start
        self.spent.rollouts += 1
        try:
            async with aclosing(self.rollouts.run(self.settings, beginning)) as reports:
                async for report, logprobs in reports:
                    for index, step in enumerate(report.steps):
                        tip = self._grow(tip, step)
                        tip.logprobs = logprobs[index] if logprobs else None
                    self.spent.tokens += len(report.steps)
                    if report.ending:
                        self._end(tip, report.ending)
                    yield tip, report.ending.verdict if report.ending else Verdict.ACCEPTED
        finally:
            self.tree.reweigh(tip, start)

    def _grow(self, node: Node, step: Step) -> Node:
        self._grown.append(child := self.tree.grow(node, step, self.rollouts.size(step.token)))
        return child

    def _end(self, tip: Node, ending: Ending) -> None:
        self.spent.mask_seconds += ending.mask_seconds
        self.spent.recomputed += ending.recomputed
        if ending.kind in (End.STUCK, End.REFUSED):
            tip.rest, tip.refused = -math.inf, ending.kind == End.REFUSED
        elif ending.kind == End.NOVEL:
            tip.segment_start().context = ending.context
            self.spent.tokens += 1
        elif ending.kind != End.PAUSED:
            tip.ending = ending
        for fork in ending.forks:
            self._branch(tip.back_to(fork.depth), fork)
        if ending.verdict and self._blame:
            tokens = [node.step.token for node in tip.lineage()]
            if offset := self._blame(tokens):
                self.tree.mark_down(tip, offset)

    def _branch(self, node: Node, fork: Fork) -> None:
        for step, whole in fork.steps:
            self._grow(node, step).ending = Ending(End.STOP) if whole else None
        node.rest = fork.rest
