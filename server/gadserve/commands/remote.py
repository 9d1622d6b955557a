"""Call one server, or several replicas, and wait out those that are busy or away."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import aiohttp
import msgspec

T = TypeVar("T")

NO_RESPONSE = 0
_PASSING = (NO_RESPONSE, 408, 429, 502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 2  # Less than uvicorn's five, so that no connection is reused as it closes.


@dataclass(frozen=True)
class Target:
    urls: Sequence[str]
    api_key: str | None
    concurrency: int
    patience: float  # Seconds for which a request is tried again.
    timeout: float  # Seconds for one try.


class Reply(NamedTuple):
    status: int
    content: bytes  # With no response, why there was none.
    request_id: str | None = None
    retry_after: float = 0

    def json(self) -> Any:
        """Return None for what is no JSON, such as a proxy's page."""
        try:
            return msgspec.json.decode(self.content)
        except (ValueError, RecursionError):
            return None

    def error(self) -> dict[str, str] | None:
        """Return the `code` and `message` of a failure, in whichever API's envelope it came."""
        body = self.json()
        if self.status // 100 == 2 and isinstance(body, dict) and not body.get("error"):
            return None
        details = (body.get("error") or body) if isinstance(body, dict) else None
        code, message = (
            map(details.get, ("code", "message")) if isinstance(details, dict) else (None, None)
        )
        usual = f"http_{self.status}" if self.status else "no_response"
        return {
            "code": code if isinstance(code, str) else usual,
            "message": str(message or self.content[:300].decode(errors="replace")),
        }


class Remote:
    def __init__(self, session: aiohttp.ClientSession, target: Target) -> None:
        self._session, self._target = session, target
        self._running = {_base(url): 0 for url in target.urls}
        self._last_response = 0.0

    async def post(self, path: str, body: bytes) -> Reply:
        """Raise ValueError where the fault is not this request's, and so would be every other's."""
        reply = await self._try_each(path, body)
        failed_at, pause = time.monotonic(), _FIRST_PAUSE
        while (
            reply.status in _PASSING
            and (left := failed_at + self._patience() - time.monotonic()) > 0
        ):
            await asyncio.sleep(min(reply.retry_after + pause * random.uniform(0.5, 1), left))
            reply, pause = await self._try_each(path, body), min(2 * pause, _LONGEST_PAUSE)
        urls = " or ".join(self._running)
        if reply.status in (401, 403):
            raise ValueError(f"{urls} wants a valid API key. Set VLLM_API_KEY or --api-key.")
        if reply.status == NO_RESPONSE and self._last_response < failed_at:
            raise ValueError(f"No server answers at {urls}: {reply.content.decode()}")
        return reply

    def _patience(self) -> float:
        """An address that has never answered is more likely wrong than away."""
        return self._target.patience if self._last_response else min(self._target.patience, 2)

    async def _try_each(self, path: str, body: bytes) -> Reply:
        """Begin with the replica that has fewest of our requests."""
        for url in sorted(self._running, key=self._running.__getitem__):
            if (reply := await self._try(url, path, body)).status not in _PASSING:
                break
        return reply

    async def _try(self, url: str, path: str, body: bytes) -> Reply:
        self._running[url] += 1
        try:
            async with self._session.post(url + path, data=body, allow_redirects=False) as response:
                content, header = await response.read(), response.headers.get
        except (aiohttp.ClientError, TimeoutError) as fault:
            return Reply(NO_RESPONSE, (str(fault) or "It timed out.").encode())
        finally:
            self._running[url] -= 1
        self._last_response, wait = time.monotonic(), header("retry-after", "")
        return Reply(
            response.status, content, header("x-request-id"), int(wait) if wait.isdecimal() else 0
        )

    async def work_through(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        """Take an item only when a worker is free. The first error ends them all."""
        remaining = iter(items)

        async def worker() -> None:
            for item in remaining:
                await work(item)

        workers = [asyncio.create_task(worker()) for _ in range(self._target.concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for each in workers:
                each.cancel()
            await asyncio.wait(workers)


def _base(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"{url} is no URL. Begin it with http:// or https://.")
    return url.rstrip("/").removesuffix("/v1")


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Remote]:
    key = target.api_key or os.environ.get("VLLM_API_KEY", "none")
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
        headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(total=target.timeout, sock_connect=_CONNECT_SECONDS),
    ) as session:
        yield Remote(session, target)
