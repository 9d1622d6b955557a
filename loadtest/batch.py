"""The memory of `gad batch` on a mock server, and its throughput on a real one.

    python -m loadtest.batch --only memory
    python -m loadtest.batch --only throughput --url http://localhost:8000

Throughput is set beside that of the speed benchmark's client. The two take turns on the same
requests, each with a cold prefix cache. The command's time includes its own start.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from aiohttp import web

from loadtest.harness import options
from loadtest.harness.client import CHAT, connect, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.mock import completion, mock_server
from loadtest.harness.results import table
from loadtest.harness.servers import given_or_launched
from loadtest.tasks import loads

SIZES = (1_000, 10_000, 100_000)


def write_input(path: Path, bodies: Iterable[Json]) -> None:
    with path.open("w") as file:
        for number, body in enumerate(bodies):
            line = {"custom_id": f"r{number}", "method": "POST", "url": CHAT, "body": body}
            print(json.dumps(line), file=file)


def run_batch(source: Path, url: str, clients: int) -> tuple[float, float]:
    """Return its seconds, and its peak of resident memory in MB."""
    command = [sys.executable, "-m", "gadserve.cli", "batch", str(source), "--url", url]
    command += ["-o", str(source.with_suffix(".out")), "--concurrency", str(clients)]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed.")
    return time.perf_counter() - start, peak / 2**20


def memory(folder: Path) -> list[Json]:
    answer = completion('{"total": 12.5}', verification={"attempts": 1}, alignment={"tokens": 9})

    async def reply(request: web.Request) -> web.Response:
        await request.read()
        return web.json_response(answer)

    rows = []
    with mock_server(reply) as url:
        for size in SIZES:
            source = folder / f"{size}.jsonl"
            prompts = (f"Receipt {number}. " + "Tea 2.50. " * 100 for number in range(size))
            write_input(source, ({"messages": [{"role": "user", "content": p}]} for p in prompts))
            seconds, peak = run_batch(source, url, 64)
            again, peak_again = run_batch(source, url, 64)
            first = {"Records": size, "A second": size / seconds, "Peak MB": peak}
            rows.append(first | {"Seconds to resume": again, "Its peak MB": peak_again})
    return rows


async def _load_test(url: str, bodies: list[Json], clients: int) -> float:
    async with connect(url, options.api_key()) as client:
        start = time.perf_counter()
        await in_parallel(client.chat, bodies, clients, "load test")
        return time.perf_counter() - start


def throughput(folder: Path, url: str, args: argparse.Namespace) -> list[Json]:
    cases = loads.timed_cases("repeated", args.data, args.records)
    requests = [asyncio.run(case.request("checks")) | {"temperature": 0} for case in cases]

    def cold() -> list[Json]:
        salt = {"cache_salt": uuid.uuid4().hex}
        return [request | salt for request in requests]

    asyncio.run(_load_test(url, cold()[: 2 * args.clients], args.clients))
    seconds = {"load test": 0.0, "gad batch": 0.0}
    for turn, name in enumerate(["load test", "gad batch", "gad batch", "load test"]):
        if name == "load test":
            seconds[name] += asyncio.run(_load_test(url, cold(), args.clients))
        else:
            write_input(source := folder / f"turn{turn}.jsonl", cold())
            seconds[name] += run_batch(source, url, args.clients)[0]
    return [{"Client": name, "A second": 2 * len(cases) / t} for name, t in seconds.items()]


def main() -> None:
    parser = options.command("batch", __doc__, resumes=False)
    add, positive = parser.add_argument, options.positive
    add("--only", choices=("memory", "throughput"), help="measure just this")
    add("--url", help="a running gadserve")
    options.add_launch_options(parser)
    add("--records", type=positive, default=400, help="for each turn on the real server")
    add("--clients", type=positive, default=32, help="requests in flight there")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        if args.only != "throughput":
            print(table(memory(Path(folder))), flush=True)
        if args.only != "memory":
            with given_or_launched(args.url, args.model, args.flags) as server:
                print(table(throughput(Path(folder), server.url, args)))


if __name__ == "__main__":
    main()
