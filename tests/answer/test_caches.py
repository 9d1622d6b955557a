"""Schemas that come once must not fill the API process."""

import gc
import weakref

from gadserve.probation import ProbationCache

from tests.support.toy import closed, schema_spec


def test_entries_that_come_once_evict_none_that_came_twice():
    cache = ProbationCache(1600, len)
    for _ in range(2):
        cache.put("usual", "u" * 10)
    cache.put("costly", "c" * 10, is_slow=True)
    for number in range(1000):
        cache.put(number, "n" * 10)
    assert cache.get("usual") and cache.get("costly")
    assert sum(bool(cache.get(number)) for number in range(1000)) == 10


def test_an_entry_that_grows_is_counted_in_full_and_kept():
    cache, entry = ProbationCache(1600, len), [0]
    cache.put("grows", entry)
    for size in (50, 500):
        entry[:] = range(size)
        cache.measure_again("grows")
        assert (cache.size, cache.get("grows")) == (size, entry)


def test_an_entry_larger_than_the_cache_is_kept_alone():
    cache = ProbationCache(160, len)
    cache.put("large", "x" * 1000)
    assert cache.get("large")


async def test_a_cached_constraint_does_not_hold_on_to_its_tracker(engine):
    async def tracker(number):
        constraint = await engine.constraints.get(schema_spec(closed(x={"const": number})), "")
        return constraint.start().state._tracker

    first = weakref.ref(await tracker(0))
    assert await tracker(0) is first()
    for number in range(1, 66):
        await tracker(number)
    gc.collect()
    assert first() is None
