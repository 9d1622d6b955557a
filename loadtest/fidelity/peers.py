"""Other samplers, on the reference model's token tree.

Each returns a sequence and the tokens that it generated. ASAp and CARS keep a tree, so like
gadserve they pay once for each new token; the others share no prefixes. SMC is genlm-control's.
The rest are short re-implementations: casa-lm runs one unbatched pass of the model an attempt.
"""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from random import Random

from loadtest.fidelity.truth import Prefix, TokenTree

Peer = Callable[[TokenTree, Random], Awaitable[tuple[Prefix, int]]]


async def _masked(tree: TokenTree, random: Random) -> tuple[Prefix, float]:
    """Return a masked sample, and the product of the masses that the mask kept."""
    prefix: Prefix = ()
    weight = 1.0
    while prefix[-1:] != (tree.end,):
        masses = {token: math.exp(logp) for token, logp in (await tree.after(prefix)).items()}
        prefix = (*prefix, random.choices(list(masses), list(masses.values()))[0])
        weight *= sum(masses.values())
    return prefix, weight


async def mcmc(steps: int, tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    """Metropolis-Hastings whose proposal is a fresh masked sample."""
    current, weight = await _masked(tree, random)
    tokens = len(current)
    for _ in range(steps):
        proposal, its_weight = await _masked(tree, random)
        tokens += len(proposal)
        if random.random() * weight < its_weight:
            current, weight = proposal, its_weight
    return current, tokens


async def smc(count: int, tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    from loadtest.fidelity.genlm import particles  # Of the dependency group `peers`.

    sequences, weights, tokens = await particles(tree, count)
    return random.choices(sequences, weights)[0], tokens


async def _adaptive(
    tree: TokenTree, random: Random, values: dict[Prefix, float], rejecting: bool
) -> Prefix | None:
    """One pass steered by upper bounds, which it then tightens. CARS stops at its first loss."""

    async def masses(prefix: Prefix) -> dict[int, float]:
        scores = await tree.after(prefix)
        return {t: math.exp(logp) * values.get((*prefix, t), 1) for t, logp in scores.items()}

    prefix: Prefix = ()
    alive = True
    while alive and prefix[-1:] != (tree.end,):
        options = await masses(prefix)
        alive = not rejecting or prefix in values or random.random() < sum(options.values())
        prefix = (*prefix, random.choices(list(options), list(options.values()))[0])
    for size in reversed(range(len(prefix))):
        values[prefix[:size]] = sum((await masses(prefix[:size])).values())
    return prefix if alive else None


async def asap(samples: int, tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    values: dict[Prefix, float] = {}
    drawn = [await _adaptive(tree, random, values, rejecting=False) for _ in range(samples)]
    return drawn[-1] or (), len(values)


async def cars(tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    values: dict[Prefix, float] = {}
    while (prefix := await _adaptive(tree, random, values, rejecting=True)) is None:
        pass
    return prefix, len(values)


PEERS: dict[str, Peer] = {
    "ASAp, 8 samples": partial(asap, 8),
    "CARS": cars,
    "MCMC, 10 restarts": partial(mcmc, 10),
    "SMC, 8 particles": partial(smc, 8),
}
