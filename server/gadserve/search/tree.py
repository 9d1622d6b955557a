"""What a request's rollouts have seen. All masses are logarithms.

A cut node starts a segment: the text up to it is settled, and what is lost after it does not
count against it. Without cuts the tree is one segment, and its weights bound the true posterior.
"""

from __future__ import annotations

import heapq
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from random import Random
from typing import Any, NamedTuple

from gadserve import tuning
from gadserve.rollout.masses import combining
from gadserve.rollout.messages import Context, Ending, Step

_ROOT = Step(-1, 0.0, 0.0, 0.0, 0.0, 0, cut=True)
offset_of = attrgetter("offset")


class Node:
    __slots__ = (
        *("alive", "children", "depth", "ending", "logprobs", "offset", "parent", "rest", "step"),
        *("context", "refused", "visited", "weight"),
    )

    def __init__(self, parent: Node | None, step: Step = _ROOT, size: int = 0) -> None:
        self.parent, self.step = parent, step
        self.depth: int = parent.depth + 1 if parent else 0
        self.offset: int = parent.offset + size if parent else 0  # Bytes of text up to here.
        self.children: list[Node] = []
        self.rest = 0.0 if step.cut else step.value  # The mass of the tokens not yet tried.
        self.weight = self.rest  # The same with the children.
        self.alive = 0.0  # Of a cut node: the share that failed checks have not ruled out.
        self.visited = False
        self.refused = False  # The mask let its token through, and the grammar did not.
        self.context: Context | None = None  # Of a cut node: that of the segment it starts.
        self.ending: Ending | None = None
        self.logprobs: Any = None  # The engine's own, passed through.

    @property
    def mass(self) -> float:
        """The mass of this branch as its parent sees it."""
        return self.step.score + (self.alive if self.step.cut else self.weight)

    def lineage(self, ancestor: Node | None = None) -> list[Node]:
        """Return the nodes after `ancestor`, or the root, down to this one."""
        nodes, node = [], self
        while node is not ancestor and node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def segment_start(self) -> Node:
        """Return the last cut node on the way here, which may be this one."""
        node = self
        while node.parent and not node.step.cut:
            node = node.parent
        return node

    def back_to(self, depth: int) -> Node:
        node = self
        while node.depth > depth and node.parent:
            node = node.parent
        return node

    def first_to_reach(self, offset: int) -> Node:
        """Return the first token on the way here that has this many bytes written, or this one."""
        node = self
        while node.parent and node.parent.depth and node.parent.offset >= offset:
            node = node.parent
        return node


def within(nodes: list[Node], start: int, end: int) -> list[Node]:
    """Return the tokens of a text that overlap a range of its bytes."""
    first = bisect_right(nodes, start, key=offset_of)
    return nodes[first : bisect_left(nodes, end, key=offset_of) + 1]


class Landing(NamedTuple):
    """Where a draw comes down: on a cut node, or among the untried tokens of `node`."""

    node: Node
    untried: bool
    mass: float = 0.0


class Tree:
    """At temperature 0 a mass is minus a regret, and the best branch stands for them all."""

    def __init__(self, greedy: bool) -> None:
        self.root, self.greedy = Node(None), greedy
        self.combine = combining(greedy)

    def grow(self, node: Node, step: Step, size: int) -> Node:
        node.rest, node.visited = step.rest, True
        if step.context:
            node.segment_start().context = step.context
        node.children.append(child := Node(node, step, size))
        return child

    def settle(self, tokens: Iterable[int], size: Callable[[int], int]) -> Node:
        """Make these the only way from the root, and return where it ends."""
        node = self.root
        for depth, token in enumerate(tokens, 1):
            step = Step(token, 0, 0, -math.inf, 0, depth, cut=True, prose=True, favourite=token)
            node = self.grow(node, step, size(token))
        return node

    def reweigh(self, tip: Node, start: Node) -> None:
        """Bring the weights up to date after a rollout from `start` reached `tip`."""
        node: Node | None = tip
        while node:
            self._weigh(node)
            if node.step.cut and node.weight == -math.inf:
                node.alive = -math.inf
            elif node.step.cut and node.depth <= start.depth:
                return
            node = node.parent

    def rule_out(self, dead: Node) -> None:
        """Remove a branch that failed a check. The loss counts across cuts."""
        path = [self.root, *dead.lineage()]
        for node, child in zip(path[-2::-1], path[:0:-1], strict=True):
            if child.step.structural:  # Another way to write a key would only repeat the failure.
                node.rest, node.children = -math.inf, [child]
            self._weigh(node)
        dead.weight = dead.alive = dead.rest = -math.inf
        dead.children = []
        for node in path[-2::-1]:
            before = node.weight
            self._weigh(node)
            node.alive = node.alive + node.weight - before if before > -math.inf else before

    def mark_down(self, tip: Node, offset: int) -> None:
        """Expect less of every text that shares this many bytes with `tip`. This is a guess."""
        node = tip.first_to_reach(offset)
        node.step.score -= tuning.BLAME
        self.reweigh(node, node)

    def descend(self, node: Node, random: Random, avoid: Node | None = None) -> Landing:
        """Draw down to the next cut or out of the tree, though not into `avoid`."""
        without = self._without(node, avoid) if avoid else {}
        while True:
            masses = [node.rest, *(without.get(child, child.mass) for child in node.children)]
            if not (index := self.pick(masses, random)):
                return Landing(node, untried=True)
            node = node.children[index - 1]
            if node.step.cut:
                return Landing(node, untried=False)

    def pick(self, masses: list[float], random: Random) -> int:
        top = max(masses)
        if self.greedy or top == -math.inf:
            return len(masses) - 1 - masses[::-1].index(top)  # A tie goes to what is known.
        return random.choices(range(len(masses)), [math.exp(mass - top) for mass in masses])[0]

    def frontier(self, start: Node) -> Iterator[Landing]:
        """Yield every landing of the segment below `start`, heaviest first."""
        order = itertools.count()
        # The last field is that of a landing, or None for a branch still to be opened.
        heap: list[tuple[float, int, Node, float, bool | None]]
        heap = [(-start.weight, next(order), start, 0.0, None)]
        while heap and heap[0][0] < math.inf:
            negated, _, node, path, untried = heapq.heappop(heap)
            if untried is not None:
                yield Landing(node, untried, -negated)
                continue
            heapq.heappush(heap, (-path - node.rest, next(order), node, path, True))
            for child in node.children:
                kind = False if child.step.cut else None
                entry = (-path - child.mass, next(order), child, path + child.step.score, kind)
                heapq.heappush(heap, entry)

    def beside(self, start: Node, node: Node) -> list[tuple[int, float]]:
        """Return the mass that branches off the way to `node`, by depth and relative to it."""
        others = [(node.depth, self.combine(child.mass for child in node.children))]
        path = 0.0
        for child in reversed(node.lineage(start)):
            assert child.parent
            path += child.step.score
            siblings = (other.mass for other in child.parent.children if other is not child)
            others.append((child.depth - 1, self.combine([child.parent.rest, *siblings]) - path))
        return [(depth, mass) for depth, mass in reversed(others) if mass > -math.inf]

    def _weigh(self, node: Node) -> None:
        if not node.ending:
            node.weight = self.combine([node.rest, *(child.mass for child in node.children)])

    def _without(self, start: Node, avoid: Node) -> dict[Node, float]:
        masses = {avoid: -math.inf}
        for node in reversed(avoid.lineage(start)[:-1]):
            parts = (masses.get(child, child.mass) for child in node.children)
            masses[node] = node.step.score + self.combine([node.rest, *parts])
        return masses
