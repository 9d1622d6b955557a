"""A source is indexed once, travels once, and holds nobody else up."""

import asyncio

import pytest
from gadserve import limits
from gadserve.errors import ApiError
from gadserve.index.format import Source
from gadserve.index.store import Indexes, build_encoded
from gadserve.integration.api.generation.deliveries import Deliveries

from tests.checks.test_checks import ask, dumps
from tests.support.toy import closed, content


def source(size, word="a "):
    return Source([word * (size // len(word))], ["p"], folds=True)


class Builder:
    """It builds a large source only once it is let go."""

    def __init__(self):
        self.begun, self.stopped, self.go = 0, 0, asyncio.Event()

    async def __call__(self, encoded):
        self.begun += 1
        try:
            if len(encoded) > 500_000:
                await self.go.wait()
        except asyncio.CancelledError:
            self.stopped += 1
            raise
        return build_encoded(encoded)

    async def until_begun(self):
        while not self.begun:
            await asyncio.sleep(0.001)


async def test_requests_share_an_index_unless_their_salts_differ():
    indexes = Indexes(builder := Builder())
    first, second = await asyncio.gather(*(indexes.get(source(50_000), "") for _ in "ab"))
    assert first is second is await indexes.get(source(50_000), "") and builder.begun == 1
    assert (await indexes.get(source(50_000), "tenant")).key != first.key


async def test_smaller_sources_pass_a_large_one_and_its_work_ends_with_its_request():
    indexes = Indexes(builder := Builder())
    large = asyncio.create_task(indexes.get(source(3_000_000), ""))
    await builder.until_begun()
    for size in (20, 50_000):
        assert (await indexes.get(source(size), "")).find("a a", None, 1) == [(0, 0, 3)]
    large.cancel()
    await asyncio.wait([large])
    await asyncio.sleep(0)
    assert builder.stopped == 1


async def test_the_cache_is_bounded_by_bytes(monkeypatch):
    monkeypatch.setattr(limits, "INDEX_BYTES", 300_000)
    indexes = Indexes(builder := Builder())
    for word in ("a ", "b ", "a "):
        await indexes.get(source(50_000, word), "")
    assert builder.begun == 3


async def test_a_lone_surrogate_is_refused():
    with pytest.raises(ApiError, match="lone surrogate"):
        await Indexes().get(source(2, "\ud800"), "")


async def test_fields_share_the_index_that_the_sandbox_built(engine):
    quote, wanted = (
        {"type": "string", "x-check": {"quote": {"of": "text"}}},
        {"a": "Pets", "b": "0"},
    )
    fields = {"context": {"text": "0, " * 100_000 + "Pets"}}
    before = set(engine.host._matchers)
    choice = await ask(engine, {dumps(wanted): 1}, closed(a=quote, b=dict(quote)), fields)
    assert content(choice) == dumps(wanted)
    assert [span["start"] for span in choice.report["verification"]["spans"]] == [300_000, 0]
    assert len(set(engine.host._matchers) - before) == 1


def test_one_rollout_carries_an_index_and_one_again_after_an_eviction():
    deliveries = Deliveries()
    rollouts = [deliveries.attempts(0, {"index"}) for _ in range(3)]
    assert [next(each) for each in rollouts] == [{"index"}, set(), set()]
    assert [next(each) for each in rollouts] == [{"index"}, set(), set()]
    assert next(rollouts[2]) == next(deliveries.attempts(1, {"index"})) == {"index"}
