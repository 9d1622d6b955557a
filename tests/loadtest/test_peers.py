"""The fidelity benchmark's peers against its own truth, on a model that needs no weights."""

import asyncio
import math
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest

from loadtest.fidelity import peers
from loadtest.fidelity.truth import Language, TokenTree
from tests.support.toy import ALPHA, p_value

TEXTS = {0: "a", 1: "b", 2: "ab"}


class Tree(TokenTree):
    def _score(self, prefixes):
        for prefix in prefixes:
            random = Random(repr(prefix))
            allowed = self.language.allowed(self.language.text(prefix))
            self.nodes[prefix] = {token: math.log(random.uniform(0.05, 0.3)) for token in allowed}


async def fit(peer):
    reference = SimpleNamespace(end=3, texts=TEXTS, ids={text: t for t, text in TEXTS.items()})
    language, random = Language(reference, ["a", "ab", "abab", "bab", "bbb"]), Random(0)
    drawn = await asyncio.gather(*map(peer, [Tree(language, "")] * 200, [random] * 200))
    return p_value([language.text(prefix) for prefix, _ in drawn], Tree(language, "").posterior(0))


@pytest.mark.parametrize("peer", [peers.cars, partial(peers.mcmc, 60), partial(peers.asap, 30)])
async def test_a_peer_converges_to_the_posterior(peer):
    assert await fit(peer) > ALPHA


async def test_particles_converge_to_the_posterior():
    pytest.importorskip("genlm.control")
    assert await fit(partial(peers.smc, 32)) > ALPHA


async def test_one_masked_sample_does_not():
    assert await fit(partial(peers.mcmc, 0)) < ALPHA
