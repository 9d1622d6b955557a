"""A real entailment model, and the batches that requests share."""

import asyncio

import pytest
from gadserve.errors import Unavailable
from gadserve.judging.base import Pair
from gadserve.judging.batching import Batching
from gadserve.judging.opening import open_judge

from tests.support.judges import SMALL_JUDGE

REFUNDS = "Refunds are paid within five working days."


@pytest.fixture(scope="module")
async def judge():
    return await open_judge(SMALL_JUDGE)


async def test_it_tells_entailment_from_contradiction_and_silence(judge):
    claims = ["Refunds take at most five working days.", "Refunds are never paid.", "Cats purr."]
    scores = await judge.support([Pair(REFUNDS, claim) for claim in claims])
    assert [score > 0.5 for score in scores] == [True, False, False]


async def test_evidence_past_the_models_length_is_read(judge):
    pairs = [
        Pair("Refunds are never paid. " * 85 + "." * 200 + end, REFUNDS) for end in ("", REFUNDS)
    ]
    without, with_it = await judge.support(pairs)
    assert without < with_it


async def test_a_claim_too_long_to_read_is_not_supported(judge):
    assert await judge.support([Pair(REFUNDS, REFUNDS * 100)]) == [0]


async def test_a_model_that_is_no_judge_is_refused_by_name():
    with pytest.raises(ValueError, match="--gad-judge cannot use /nowhere"):
        await open_judge("/nowhere")


def numbered(numbers):
    return [Pair("", str(number)) for number in numbers]


async def test_requests_share_batches_and_a_long_one_holds_up_no_other():
    batches = []

    async def score(pairs):
        batches.append([int(pair.claim) for pair in pairs])
        await asyncio.sleep(0)
        return batches[-1]

    judge = Batching(score)
    long, short = await asyncio.gather(
        judge.support(numbered(range(100))), judge.support(numbered([-1]))
    )
    assert (long, short) == (list(range(100)), [-1])
    assert {0, -1} <= set(batches[0])


async def test_a_fault_reaches_its_requests_and_the_next_ones_are_served():
    async def score(pairs):
        if pairs[0].claim == "0":
            raise Unavailable("down")
        return [1.0]

    judge = Batching(score)
    with pytest.raises(Unavailable):
        await judge.support(numbered([0]))
    assert await judge.support(numbered([1])) == [1.0]
