"""What a request with a large `context` does to everyone else.

    python -m loadtest.isolation --scales 1 10

Each case runs with a tiny context and with its own, beside a bystander that sends a small quote
request over and over, and a client that asks for /health. A third run reads the memory, since that
takes time. No source is sent twice. A source that is scaled past the limit stops at the limit.

Exits with 1 unless, in each case, the extra memory is at most 10 times the sources plus 100 MB,
/health stays under 0.2 s, and the bystander's slowest request is within twice its time beside the
tiny context.
"""

import argparse
import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from gadserve import limits

from loadtest.harness import options
from loadtest.harness.client import Client, connect
from loadtest.harness.data import Json
from loadtest.harness.results import Store, table
from loadtest.harness.servers import Server, given_or_launched
from loadtest.tasks.large import HEAVY, SENTENCE, Heavy, quotes

TINY_BYTES = 600
AFTERMATH_SECONDS = 2  # For work that outlives its request.
HEALTH_SECONDS = 0.2
BYSTANDER = quotes(1) | {
    "messages": [{"role": "user", "content": f"Quote this: {SENTENCE}"}],
    "context": {"text": SENTENCE},
    "max_tokens": 24,
    "temperature": 0,
}
Probe = Callable[[], Awaitable[float]]


def scaled(case: Heavy, scale: int) -> Heavy:
    return replace(case, size=min(case.size * scale, limits.CONTEXT_BYTES - 100_000))


async def beside(client: Client, case: Heavy, size: int, *probes: Probe) -> list[float]:
    """Return the seconds that the case takes, and the highest reading of each probe."""
    bodies = [json.dumps(case.request(size)).encode() for _ in range(case.clients)]
    over = asyncio.Event()

    async def load() -> float:
        began = time.perf_counter()
        try:
            statuses = await asyncio.gather(*(case.send(client, body) for body in bodies))
            if refusals := set(statuses) - {None, 200, 422}:
                raise RuntimeError(f"The case was refused with status {refusals.pop()}.")
            seconds = time.perf_counter() - began
            await asyncio.sleep(AFTERMATH_SECONDS)
            return seconds
        finally:
            over.set()

    async def highest(probe: Probe) -> float:
        readings = [await probe()]
        while not over.is_set():
            await asyncio.sleep(0.02)
            readings.append(await probe())
        return max(readings)

    return await asyncio.gather(load(), *map(highest, probes))


async def bystander_seconds(client: Client) -> float:
    reply = await client.chat(BYSTANDER)
    if not reply.ok:
        raise RuntimeError(f"The bystander failed: {reply.error}")
    return reply.latency


async def health_seconds(client: Client) -> float:
    began = time.perf_counter()
    (await client.http.get("/health")).raise_for_status()
    return time.perf_counter() - began


async def measure(server: Server, client: Client, case: Heavy) -> Json:
    async def memory() -> float:
        return await asyncio.to_thread(server.memory_mb) or 0

    probes = partial(bystander_seconds, client), partial(health_seconds, client)
    await beside(client, case, TINY_BYTES, *probes)  # It compiles the grammars.
    _, beside_tiny, _ = await beside(client, case, TINY_BYTES, *probes)
    before = await memory()
    _, peak = await beside(client, case, case.size, memory)
    seconds, bystander, health = await beside(client, case, case.size, *probes)
    megabytes = case.size * case.clients / 1e6
    allowed = 10 * megabytes + 100
    return {
        "sources MB": megabytes,
        "seconds": seconds,
        "extra MB": peak - before,
        "allowed MB": allowed,
        "health": health,
        "bystander": bystander,
        "beside tiny": beside_tiny,
        "holds": peak - before <= allowed
        and health < HEALTH_SECONDS
        and bystander <= 2 * beside_tiny,
    }


async def run(server: Server, args: argparse.Namespace, store: Store) -> None:
    async with connect(server.url, options.api_key()) as client:
        for scale in args.scales:
            for name in args.cases:
                key = {"case": name, "scale": scale}
                if args.redo or key not in store:
                    store.add(key | await measure(server, client, scaled(HEAVY[name], scale)))


def main() -> None:
    parser = options.command("isolation", __doc__)
    add, positive = parser.add_argument, options.positive
    add("--url", help="a running gadserve")
    add("--pid", type=positive, help="its process on this machine, to read its memory")
    options.add_launch_options(parser)
    options.add_selection(parser, "--cases", HEAVY)
    add("--scales", type=positive, nargs="+", default=[1, 10], help="times each case's size")
    args = parser.parse_args()
    store = Store(args.out, key=("case", "scale"))
    try:
        if not args.report:
            with given_or_launched(args.url, args.model, args.flags, args.pid) as server:
                asyncio.run(run(server, args, store))
    finally:
        print(table(store.records))
    sys.exit(0 if all(record["holds"] for record in store.records) else 1)


if __name__ == "__main__":
    main()
