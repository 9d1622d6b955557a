"""A server on a free loopback port that answers every POST with a function."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from loadtest.harness.data import Json

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def completion(content: str, **fields: Any) -> Json:
    """`fields` join the choice."""
    message = {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": "stop"} | fields
    return {"choices": [choice], "usage": {"completion_tokens": len(content)}}


@contextmanager
def mock_server(handler: Handler) -> Iterator[str]:
    """Yield its URL. It runs on a thread of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, loop).result()

    app = web.Application(client_max_size=2**30)
    app.router.add_post("/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        run(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
