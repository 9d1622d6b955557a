"""Open a stream as soon as its request is known to be sound, so that a bad one gets its status."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any

from gadserve.engine.call import Call
from gadserve.errors import ApiError

Amend = Callable[[Any], Iterable[Any]]  # From one of vLLM's events to those that stand for it.
Fail = Callable[[ApiError, int], Iterable[Any]]  # The last events, after so many others.


async def amended(
    call: Call, events: AsyncGenerator[Any], amend: Amend, fail: Fail
) -> AsyncGenerator[Any]:
    """Yield vLLM's events until an error, which they know nothing of, and then ours."""
    count = 0
    try:
        async with aclosing(events):
            async for event in events:
                if call.error:
                    break
                for each in amend(event):
                    count += 1
                    yield each
    except ApiError as error:
        call.error = error
    for each in fail(call.error, count) if call.error else ():
        yield each


async def opened(call: Call, events: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    """A task reads the events, since the next one may be long in coming once the call starts."""
    queue: asyncio.Queue[Any] = asyncio.Queue()
    reading = asyncio.create_task(_read(events, queue))
    starting = asyncio.create_task(call.start.wait())
    try:
        await asyncio.wait((reading, starting), return_when=asyncio.FIRST_COMPLETED)
        if call.error and not call.started:
            raise call.error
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
