"""One cell of the speed table: a load at one number of clients, streamed or not."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from loadtest.harness.client import NO_RESPONSE, Client, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.stats import percentile
from loadtest.tasks.case import Case
from loadtest.tasks.loads import slow_to_compile

CLIENTS = (1, 8, 32)


@dataclass(frozen=True, slots=True)
class Cell:
    load: str
    clients: int
    stream: bool
    slow_compile: bool  # One more client sends constraints that are slow to compile.
    first: int  # Where this cell's inputs begin in the load's sequence.
    requests: int


def layout(load: str, clients: Sequence[int], limit: int | None) -> Iterator[Cell]:
    """Give each cell inputs of its own: the same ones, whichever usual cells a run selects."""
    first = 0
    counts = dict.fromkeys([*CLIENTS, *sorted(clients)])
    disturbed = (False, True) if load == "repeated" else (False,)
    for stream, count, slow_compile in product((False, True), counts, disturbed):
        requests = max(limit, count) if limit else max(8, 2 * count)
        if count in clients:
            yield Cell(load, count, stream, slow_compile, first, requests)
        first += requests


async def measure(client: Client, cell: Cell, cases: list[Case], requests: list[Json]) -> Json:
    """Time the requests in a closed loop. Judging comes after, so that it takes no CPU from it."""
    done = asyncio.Event()
    neighbour = asyncio.create_task(_compile_slowly(client, done)) if cell.slow_compile else None
    streamed = [request | {"stream": cell.stream} for request in requests]
    start = time.perf_counter()
    replies = await in_parallel(client.chat, streamed, cell.clients, f"{cell.load} x{cell.clients}")
    seconds = time.perf_counter() - start
    done.set()
    slow_latencies = await neighbour if neighbour else []
    if lost := [reply for reply in replies if reply.status == NO_RESPONSE]:
        raise ConnectionError(f"No response from {client.url}: {lost[0].error}")
    verdicts = [case.verdict(reply) for case, reply in zip(cases, replies, strict=True)]
    sound = sum(v.get("grounded", 0) or v.get("fails_to_run") is False for v in verdicts)
    latencies = [reply.latency for reply in replies]
    return {
        "seconds": seconds,
        "valid": sum(verdict["valid"] for verdict in verdicts),
        "sound": sound if cell.load in ("citations", "sql") else None,
        "tokens": sum(reply.completion_tokens for reply in replies),
        "model_tokens": sum(reply.model_tokens for reply in replies),
        "ttft": percentile((reply.ttft for reply in replies), 50),
        "p50": percentile(latencies, 50),
        "p99": percentile(latencies, 99),
        "slow_request": percentile(slow_latencies, 50),
        "errors": [reply.error for reply in replies if not reply.ok],
    }


async def _compile_slowly(client: Client, done: asyncio.Event) -> list[float]:
    """Await the last request too: an abandoned compile would run on into the next cell."""
    latencies = []
    while not done.is_set():
        reply = await client.chat(slow_to_compile(uuid.uuid4().hex[:8]))
        latencies.append(reply.latency)
    return latencies
