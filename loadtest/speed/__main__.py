"""Valid answers a second, latency and memory of gadserve beside stock vLLM.

    python -m loadtest.speed                          # starts both in turn, with equal flags
    python -m loadtest.speed --only stock --loads repeated fresh --clients 1 32 --stream no
    python -m loadtest.speed --url stock=http://localhost:8001 --url gadserve=http://localhost:8000

A server whose name begins with "stock" is sent only what vLLM takes. All servers get the same
inputs, and no prompt comes twice. Stored cells are skipped and joined into the table, and a plot is
saved beside them. Each mode gets a newly started gadserve. A server given by URL keeps its compiled
grammars, so restart it before it meets the load `fresh` again.
"""

import argparse
import asyncio
import uuid
from dataclasses import asdict

from loadtest.harness import options
from loadtest.harness.client import connect, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.results import Store
from loadtest.harness.servers import Server, launch
from loadtest.speed import cells
from loadtest.speed.cells import Cell
from loadtest.speed.report import BASELINE, INPUTS, plot, report
from loadtest.tasks import loads
from loadtest.tasks.case import Case

STREAMS = {"both": (False, True), "yes": (True,), "no": (False,)}


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.store = Store(args.out, key=("server", *INPUTS))

    def run(self) -> None:
        args = self.args
        for name, url in args.url or [(BASELINE, None), ("gadserve", None)]:
            if args.only not in (None, name):
                continue
            for mode in [None] if name.startswith(BASELINE) else args.modes:
                label = name if mode in (None, "auto") else f"{name} {mode}"
                if url:
                    # The salt keeps this run from the prefixes that an earlier one left cached.
                    salt = {"cache_salt": uuid.uuid4().hex}
                    asyncio.run(self._measure(Server(url), label, mode, salt))
                elif any(self._due(label, args.model, load) for load in args.loads):
                    with launch("gadserve" if mode else "stock", args.model, args.flags) as server:
                        asyncio.run(self._measure(server, label, mode, {}))

    def _key(self, label: str, model: str, cell: Cell) -> Json:
        setting = {"server": label, "model": model, "temperature": self.args.temperature}
        return setting | asdict(cell)

    def _due(self, label: str, model: str, load: str) -> list[Cell]:
        return [
            cell
            for cell in cells.layout(load, self.args.clients, self.args.limit)
            if cell.stream in STREAMS[self.args.stream]
            and (self.args.slow_compile or not cell.slow_compile)
            and (self.args.redo or self._key(label, model, cell) not in self.store)
        ]

    async def _requests(self, cases: list[Case], mode: str | None, fields: Json) -> list[Json]:
        fields = fields | {"temperature": self.args.temperature}
        if mode not in (None, "auto") and cases[0].constraint:
            fields["alignment"] = {"mode": mode}
        return [await case.request("checks" if mode else "grammar") | fields for case in cases]

    async def _measure(self, server: Server, label: str, mode: str | None, fields: Json) -> None:
        args = self.args
        async with connect(server.url, options.api_key()) as client:
            for load in args.loads:
                if not (due := self._due(label, client.model, load)):
                    continue
                cases = loads.warm_up_cases(load, args.data)[: args.warm_up]
                requests = await self._requests(cases, mode, fields)
                await in_parallel(client.chat, requests, args.concurrency, f"{label}: warm-up")
                for cell in due:
                    end = cell.first + cell.requests
                    cases = loads.timed_cases(load, args.data, end)[cell.first :]
                    requests = await self._requests(cases, mode, fields)
                    result = await cells.measure(client, cell, cases, requests)
                    result["memory_mb"] = server.memory_mb()
                    self.store.add(self._key(label, client.model, cell) | result)


def named_url(text: str) -> tuple[str, str]:
    name, _, url = text.partition("=")
    if not name or not url:
        raise argparse.ArgumentTypeError("write NAME=URL, such as stock=http://localhost:8000")
    return name, url


def main() -> None:
    parser = options.command("speed", __doc__)
    add, positive = parser.add_argument, options.positive
    add("--url", type=named_url, action="append", metavar="NAME=URL", help="a running server")
    add("--only", metavar="NAME", help="measure this server alone: stock, gadserve or a URL's name")
    options.add_launch_options(parser)
    options.add_selection(parser, "--loads", loads.LOADS)
    add("--clients", type=positive, nargs="+", default=cells.CLIENTS, help="requests in flight")
    add("--stream", choices=STREAMS, default="both", help="only streams have a TTFT")
    add(
        "--modes", nargs="+", choices=("auto", "mask", "exact"), default=["auto"], help="gadserve's"
    )
    add("--temperature", type=float, default=0.7, help="of every request")
    add("--limit", type=positive, help="requests a cell, at least 1 a client; else 2, at least 8")
    add("--warm-up", type=positive, default=8, help=f"requests a load, {loads.HELD_OUT} at most")
    add("--concurrency", type=positive, default=16, help="requests in flight while warming up")
    add("--slow-compile", action="store_true", help="also run `repeated` beside slow compiles")
    args = parser.parse_args()
    if args.only not in (None, *(dict(args.url) if args.url else (BASELINE, "gadserve"))):
        parser.error(f"--only: no server is named {args.only}")
    benchmark = Benchmark(args)
    try:
        if not args.report:
            benchmark.run()
    finally:
        print(report(benchmark.store.records))
        plot(benchmark.store.records, args.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
