"""A timed chat call to any OpenAI-compatible server.

async with connect(url) as client:
    reply = await client.chat({"messages": [...], "stream": True})
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import httpx
from tqdm import tqdm

from loadtest.harness.data import Json

CHAT = "/v1/chat/completions"
NO_RESPONSE = 0

T = TypeVar("T")
R = TypeVar("R")


@dataclass(slots=True)
class Reply:
    status: int = NO_RESPONSE  # An error event leaves a stream at 200: ask `ok`.
    content: str = ""
    tool_calls: list[Json] = field(default_factory=list)  # Each {"name", "arguments": JSON text}.
    token_ids: list[int] = field(default_factory=list)  # With `return_token_ids`.
    logprobs: list[Json] = field(default_factory=list)
    finish_reason: str | None = None
    verification: Json = field(default_factory=dict)
    alignment: Json = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    error: Json | None = None
    ttft: float | None = None  # Seconds to the first content or tool call. Streams only.
    latency: float = 0.0

    @property
    def ok(self) -> bool:
        return self.status == 200 and self.error is None

    @property
    def completion_tokens(self) -> int:
        return int(self.usage.get("completion_tokens", 0))

    @property
    def model_tokens(self) -> int:
        """All that the model generated, discarded rollouts included."""
        return int(self.alignment.get("tokens", self.completion_tokens))

    def absorb(self, body: Json) -> None:
        """Take in a whole response or one chunk of a stream."""
        if error := body.get("error"):
            self.error = error if isinstance(error, dict) else {"message": error}
            self.alignment = self.error.get("alignment") or self.alignment
        self.usage = body.get("usage") or self.usage
        for choice in (body.get("choices") or [])[:1]:
            message = choice.get("message") or choice.get("delta") or {}
            self.content += message.get("content") or ""
            self.token_ids += choice.get("token_ids") or []
            self.logprobs += (choice.get("logprobs") or {}).get("content") or []
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self.verification = choice.get("verification") or self.verification
            self.alignment = choice.get("alignment") or self.alignment
            for call in message.get("tool_calls") or []:
                self._absorb_call(call)

    def _absorb_call(self, call: Json) -> None:
        index = call.get("index", len(self.tool_calls))
        while index >= len(self.tool_calls):
            self.tool_calls.append({"name": "", "arguments": ""})
        for key in ("name", "arguments"):
            self.tool_calls[index][key] += (call.get("function") or {}).get(key) or ""


@dataclass(frozen=True, slots=True)
class Client:
    url: str
    http: httpx.AsyncClient
    model: str

    async def chat(self, request: Json) -> Reply:
        """Send a request, streamed if it says so. A failure of any kind is a Reply too."""
        body = {"model": self.model} | request
        if body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        reply, start = Reply(), time.perf_counter()
        try:
            async with self.http.stream("POST", CHAT, json=body) as response:
                reply.status = response.status_code
                if response.is_success and body.get("stream"):
                    await _read_events(response, reply, start)
                else:
                    reply.absorb(json.loads(await response.aread()))
        except httpx.TransportError as error:
            reply.status, reply.error = NO_RESPONSE, {"message": repr(error)}
        except ValueError as error:
            reply.error = {"message": f"The response is not JSON: {error}"}
        reply.latency = time.perf_counter() - start
        return reply


async def _read_events(response: httpx.Response, reply: Reply, start: float) -> None:
    async for line in _lines(response):
        if line.startswith(b"data:") and (event := line[5:].strip()) != b"[DONE]":
            reply.absorb(json.loads(event))
            if reply.ttft is None and (reply.content or reply.tool_calls):
                reply.ttft = time.perf_counter() - start
    if reply.finish_reason is None and reply.error is None:
        reply.error = {"message": "The stream ended without a finish reason."}


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """Split at line feeds alone: httpx also splits at U+2028, which a JSON string may hold."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
    yield rest


@asynccontextmanager
async def connect(url: str, api_key: str = "none", timeout: float = 600) -> AsyncIterator[Client]:
    """Open a client for the first model that the server lists."""
    url = url.rstrip("/").removesuffix("/v1")
    headers = {"Authorization": f"Bearer {api_key}"}
    # Shorter than uvicorn's five seconds, so that we never reuse a connection as it closes.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
    async with httpx.AsyncClient(
        base_url=url, headers=headers, timeout=timeout, limits=limits
    ) as http:
        models = (await http.get("/v1/models")).raise_for_status().json()
        yield Client(url, http, models["data"][0]["id"])


async def in_parallel(
    work: Callable[[T], Awaitable[R]], items: Sequence[T], concurrency: int, label: str
) -> list[R]:
    """Work through the items in order, `concurrency` at a time, under a progress bar."""
    slots = asyncio.Semaphore(concurrency)

    async def run(item: T) -> R:
        async with slots:
            result = await work(item)
        bar.update()
        return result

    with tqdm(total=len(items), desc=label, leave=False, mininterval=1) as bar:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(item)) for item in items]
    return [task.result() for task in tasks]
