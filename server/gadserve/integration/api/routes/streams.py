"""Open a stream as soon as its request is known to be sound, so that a bad one gets its status."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any

from gadserve.errors import ApiError
from gadserve.integration.api.context import Handover

Amend = Callable[[Any], Iterable[Any]]  # From one of vLLM's events to those that stand for it.
Fail = Callable[[ApiError, int], Iterable[Any]]  # The last events, after so many others.


async def amended(
    handover: Handover, events: AsyncGenerator[Any], amend: Amend, fail: Fail
) -> AsyncGenerator[Any]:
    """Yield vLLM's events until an error, which they know nothing of, and then ours."""
    count = 0
    try:
        async with aclosing(events):
            async for event in events:
                if handover.result.error:
                    break
                for each in amend(event):
                    count += 1
                    yield each
    except ApiError as error:
        handover.result.error = error
    for each in fail(handover.result.error, count) if handover.result.error else ():
        yield each


async def opened(handover: Handover, events: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    """A task reads the events, since the next may be long in coming after acceptance."""
    queue: asyncio.Queue[Any] = asyncio.Queue()
    reading = asyncio.create_task(_read(events, queue))
    starting = asyncio.create_task(handover.result.accepted.wait())
    try:
        await asyncio.wait((reading, starting), return_when=asyncio.FIRST_COMPLETED)
        if handover.result.error and not handover.result.accepted.is_set():
            raise handover.result.error
    except BaseException:
        reading.cancel()
        raise
    finally:
        starting.cancel()
    stream = _drain(queue, reading)
    weakref.finalize(stream, reading.cancel)  # The client may leave before the first event.
    return stream


async def _read(events: AsyncGenerator[Any], queue: asyncio.Queue[Any]) -> None:
    try:
        async with aclosing(events):
            async for event in events:
                queue.put_nowait(event)
    finally:
        queue.put_nowait(None)


async def _drain(queue: asyncio.Queue[Any], reading: asyncio.Task[None]) -> AsyncGenerator[Any]:
    try:
        while (event := await queue.get()) is not None:
            yield event
        await reading
    finally:
        reading.cancel()
