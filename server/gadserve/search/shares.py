"""A token's share among those that lead to a valid text, as far as the tree knows."""

import math
from collections.abc import Iterable

from gadserve.search.tree import Node

_TINY = 1e-30


class Shares:
    """It reads the model's probabilities and not the tree's masses, which may be regrets."""

    def __init__(self) -> None:
        self._surviving: dict[Node, float] = {}

    def of(self, nodes: Iterable[Node]) -> float:
        """Return the logarithm of the product of these tokens' shares."""
        return sum(
            math.log(max(self._mass(node), _TINY) / max(self._pooled(node.parent), _TINY))
            for node in nodes
            if node.parent
        )

    def _mass(self, node: Node) -> float:
        """The token's share under the mask, less what is lost before its segment ends."""
        if node.weight == -math.inf:
            return 0.0
        share = math.exp(node.step.share)
        if node.step.cut or not node.children:
            return share
        return share * math.exp(node.children[0].step.kept) * self._pooled(node)

    def _pooled(self, start: Node) -> float:
        if start not in self._surviving:
            inner = [start]
            for node in inner:
                inner += [c for c in node.children if not (c.step.cut or c in self._surviving)]
            for node in reversed(inner):  # The deepest first, so that nothing recurses.
                untried = max(1 - sum(math.exp(child.step.share) for child in node.children), 0)
                self._surviving[node] = untried + sum(map(self._mass, node.children))
        return self._surviving[start]
