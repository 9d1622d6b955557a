"""Other samplers, as short re-implementations on the reference model's token tree.

Each returns a sequence and the tokens that it generated. ASAp and CARS keep a tree, so like
gadserve they pay once for each new token; the others share no prefixes.
"""

import math
from collections.abc import Callable
from functools import partial
from random import Random

from loadtest.fidelity.truth import Prefix, TokenTree

Peer = Callable[[TokenTree, Random], tuple[Prefix, int]]


def _step(tree: TokenTree, prefix: Prefix, random: Random) -> tuple[Prefix, float]:
    """Take one masked token. Also return the mass that the mask kept."""
    masses = {token: math.exp(logp) for token, logp in tree[prefix].items()}
    return (*prefix, random.choices(list(masses), list(masses.values()))[0]), sum(masses.values())


def _masked(tree: TokenTree, random: Random) -> tuple[Prefix, float]:
    prefix: Prefix = ()
    weight = 1.0
    while prefix[-1:] != (tree.end,):
        prefix, kept = _step(tree, prefix, random)
        weight *= kept
    return prefix, weight


def mcmc(steps: int, tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    """Metropolis-Hastings whose proposal is a fresh masked sample."""
    current, weight = _masked(tree, random)
    tokens = len(current)
    for _ in range(steps):
        proposal, its_weight = _masked(tree, random)
        tokens += len(proposal)
        if random.random() * weight < its_weight:
            current, weight = proposal, its_weight
    return current, tokens


def smc(count: int, tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    """Masked particles, resampled when their effective number falls below half."""
    particles: list[Prefix] = [()] * count
    weights, tokens = [1.0] * count, 0
    while unfinished := [i for i, each in enumerate(particles) if each[-1:] != (tree.end,)]:
        for i in unfinished:
            particles[i], kept = _step(tree, particles[i], random)
            weights[i] *= kept
        tokens += len(unfinished)
        if sum(weights) ** 2 < count / 2 * sum(weight**2 for weight in weights):
            particles, weights = random.choices(particles, weights, k=count), [1.0] * count
    return random.choices(particles, weights)[0], tokens


def _adaptive(
    tree: TokenTree, random: Random, values: dict[Prefix, float], rejecting: bool
) -> Prefix | None:
    """One pass steered by upper bounds, which it then tightens. CARS stops at its first loss."""

    def masses(prefix: Prefix) -> dict[int, float]:
        return {t: math.exp(logp) * values.get((*prefix, t), 1) for t, logp in tree[prefix].items()}

    prefix: Prefix = ()
    alive = True
    while alive and prefix[-1:] != (tree.end,):
        options = masses(prefix)
        alive = not rejecting or prefix in values or random.random() < sum(options.values())
        prefix = (*prefix, random.choices(list(options), list(options.values()))[0])
    for size in reversed(range(len(prefix))):
        values[prefix[:size]] = sum(masses(prefix[:size]).values())
    return prefix if alive else None


def asap(samples: int, tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    values: dict[Prefix, float] = {}
    drawn = [_adaptive(tree, random, values, rejecting=False) for _ in range(samples)]
    return drawn[-1] or (), len(values)


def cars(tree: TokenTree, random: Random) -> tuple[Prefix, int]:
    values: dict[Prefix, float] = {}
    while (prefix := _adaptive(tree, random, values, rejecting=True)) is None:
        pass
    return prefix, len(values)


PEERS: dict[str, Peer] = {
    "ASAp, 8 samples": partial(asap, 8),
    "CARS": cars,
    "MCMC, 10 restarts": partial(mcmc, 10),
    "SMC, 8 particles": partial(smc, 8),
}
