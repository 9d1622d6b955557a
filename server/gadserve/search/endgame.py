"""Spend the last of the budget on finishing likely texts, when no draw is being accepted.

Draws treat every untried branch as if it might lose nothing more. Where the model and the grammar
disagree much, that spreads the budget over shallow branches and finishes none. Here an untried
branch is marked down by the loss to be expected on its way to an end.
"""

from gadserve import tuning
from gadserve.rollout.kinds import Scout
from gadserve.search.tree import Landing, Node, Tree

_WIDTH = 6  # Scouts in a round.
_SLACK = 1.0  # A scout gives up this far below the lightest branch of its round.


def prospects(tree: Tree, root: Node, share: float = 1.0) -> list[Landing]:
    """Return the segment's landings with the mass to be expected of them, heaviest first."""
    landings = list(tree.frontier(root))
    rate = share * _loss_a_byte(tree, root, landings)
    nearest = min((node.step.distance for node, _, _ in landings if node is not root), default=0)
    ends = [node.step.distance for node, untried, _ in landings if not untried]
    goal = min(ends) if ends else nearest

    def expected(node: Node, mass: float) -> float:
        far = max(node.step.distance, node.children[0].step.distance if node is root else 0)
        return mass - rate * (max(far - goal, 0) + 1)

    marked = [Landing(n, untried, expected(n, m) if untried else m) for n, untried, m in landings]
    return sorted(marked, key=lambda landing: -landing.mass)


def next_round(tree: Tree, root: Node) -> list[tuple[Node, Scout]]:
    """Return the branches worth exploring now: none, if the known ends outweigh them."""
    landings = prospects(tree, root, tuning.ENDGAME_LOSS_SHARE)
    known = tree.combine(mass for _, untried, mass in landings if not untried)
    least = known if tree.greedy else known + tuning.ENDGAME_NEGLIGIBLE
    chosen = [(node, mass) for node, untried, mass in landings if untried and mass > least][:_WIDTH]
    scouts = []
    for node, _ in chosen:
        path = sum(each.step.score for each in node.lineage(root))
        scouts.append((node, Scout(least_mass=chosen[-1][1] - _SLACK - path)))
    return scouts


def _loss_a_byte(tree: Tree, root: Node, landings: list[Landing]) -> float:
    """Compare what each node's tokens were worth when it was first seen with what was assumed."""
    loss, size = 0.0, 0
    for node, untried, _ in landings:
        if untried and node.children and node is not root:
            first = node.children[0]
            found = tree.combine((first.step.score + first.step.value, first.step.rest))
            loss += node.step.value - found
            size += first.offset - node.offset
    return max(loss, 0) / max(size, 1)
