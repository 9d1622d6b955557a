"""The posterior of each option of a small language, summed over its tokenisations."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable

from gadserve import tuning
from gadserve.rollout.kinds import Scout
from gadserve.rollout.masses import log_sum
from gadserve.rollout.messages import End
from gadserve.search.search import Search
from gadserve.search.tree import Node

_WIDTH = 16


async def pool(
    search: Search, prefix: list[int], value_start: int | None, option: Callable[[Node], str | None]
) -> tuple[dict[str, float], float]:
    """Explore the heaviest branches after `prefix`. `option` names what a leaf has written.

    Return the probabilities, and a bound on the share that the budget left unexplored.
    The search must have no cuts and no learned values.
    """
    tree = search.tree
    root = tree.settle(prefix, search.rollouts.size)
    while True:
        landings = list(tree.frontier(root))
        found = log_sum(mass for _, untried, mass in landings if not untried)
        least = found + math.log(tuning.NEGLIGIBLE_OPTION)
        heavy = [landing for landing in landings if landing.untried and landing.mass > least]
        over = search.spent.tokens >= search.budget or search.is_capped()
        if not heavy or (over and found > -math.inf):
            break
        chosen = heavy[:_WIDTH]
        # Past the budget with no option known, follow each branch to its end.
        least = -math.inf if over else max(chosen[-1].mass - 3, least)
        await asyncio.gather(
            *(
                search.explore(node, Scout(least - (mass - node.rest), value_start))
                for node, _, mass in chosen
            )
        )
    unknown = log_sum(landing.mass for landing in heavy)
    masses: dict[str, float] = defaultdict(float)
    for node, untried, mass in landings:
        is_whole = not untried and node.ending is not None and node.ending.kind == End.STOP
        if is_whole and (name := option(node)) is not None:
            masses[name] += math.exp(mass - found)
    total = sum(masses.values())
    shares = {
        name: mass / total for name, mass in sorted(masses.items(), key=lambda item: -item[1])
    }
    return shares, math.exp(unknown - log_sum((found, unknown))) if shares else 1.0
