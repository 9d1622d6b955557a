"""Spend the last of the budget on finishing likely texts, when no draw is being accepted.

Draws treat every untried branch as if it might lose nothing more. Where the model and the grammar
disagree much, that spreads the budget over shallow branches and finishes none. Here an untried
branch is marked down by the loss to be expected on its way to an end.
"""

import math

from gadserve.rollout.messages import Start
from gadserve.search.tree import Landing, Node, Tree

_HOPE = 0.5  # The share of the usual loss that a branch is expected to pay.
_WIDTH = 6
_NEGLIGIBLE = math.log(0.02)
_SLACK = 1.0


def prospects(tree: Tree, root: Node, share: float = 1.0) -> list[Landing]:
    """Return the segment's landings with the mass to be expected of them, heaviest first."""
    landings = list(tree.frontier(root))
    inner = [
        node for node, untried, _ in landings if untried and node.children and node is not root
    ]
    # What each node's tokens were worth when it was first seen, against what was assumed.
    loss = sum(
        node.step.value - tree.combine((first.score + first.value, first.rest))
        for node in inner
        for first in [node.children[0].step]
    )
    rate = (
        share * max(loss, 0) / max(sum(node.children[0].offset - node.offset for node in inner), 1)
    )
    nearest = min((node.step.distance for node, _, _ in landings if node is not root), default=0)
    ends = [node.step.distance for node, untried, _ in landings if not untried]
    goal = min(ends) if ends else nearest

    def expected(node: Node, mass: float) -> float:
        far = max(node.step.distance, node.children[0].step.distance if node is root else 0)
        return mass - rate * (max(far - goal, 0) + 1)

    marked = [Landing(n, untried, expected(n, m) if untried else m) for n, untried, m in landings]
    return sorted(marked, key=lambda landing: -landing.mass)


def next_round(tree: Tree, root: Node) -> list[tuple[Node, Start]]:
    """Return the branches worth exploring now: none, if the known ends outweigh them."""
    landings = prospects(tree, root, _HOPE)
    known = tree.combine(mass for _, untried, mass in landings if not untried)
    least = known if tree.greedy else known + _NEGLIGIBLE
    chosen = [(node, mass) for node, untried, mass in landings if untried and mass > least][:_WIDTH]
    orders = []
    for node, _ in chosen:
        path = sum(each.step.score for each in node.lineage(root))
        orders.append((node, Start(give_up=chosen[-1][1] - _SLACK - path)))
    return orders
