"""Valid answers a second at a GPU's pace, for stock vLLM and gadserve. It is a SIMULATION.

    python -m loadtest.pace --loads repeated text --clients 32

vLLM's real engine core runs with asynchronous scheduling, and so do XGrammar, our search, scheduler
and adapter, and the packing of rows. Only the device is simulated: a step takes 6 ms + 0.025 ms a
token, and replays a real model's recorded answers. No weights are needed.

Our eight hosts each have a core, as stock's eight mask threads do. The limit is our rate if no
code on a CPU cost anything.
"""

import argparse
import asyncio
import gc
import json
import os
import sys
from contextlib import nullcontext

os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")

import torch
from gadserve.integration.tokens import load_vocabulary
from gadserve.request.options import Defaults

from loadtest.harness import options
from loadtest.harness.data import Json
from loadtest.harness.results import table
from loadtest.pace import recording, slow_masks
from loadtest.pace.cell import Cases, Cell, Figures
from loadtest.pace.engine import SimulatedCore
from loadtest.pace.frontend import Frontend, Inline
from loadtest.pace.loads import CASES, LOADS, Request

NAMES = ("repeated", "fresh", "text", "quotes", "tools", "sql", "bystander")
CAVEAT = (
    "Simulated, not measured on a GPU. Left out: HTTP, tokenising, the model runner's own host "
    "work, the time of the sampling kernels, the loss of a CUDA graph, full garbage collections, "
    "and any wait for a core: by compiles, the API's side, stock's 8 threads or our 8 hosts."
)


class Server:
    def __init__(self, ours: bool, args: argparse.Namespace) -> None:
        self.ours, self.core, self._args = ours, SimulatedCore(ours), args
        self.frontend = Frontend(self.core, self.core.device.clock)
        self._cases: dict[str, Cases] = {}

    async def measure(self, name: str, clients: int, price: float = 1) -> Figures:
        self.frontend.clock.price = price
        gc.collect()
        if name != "bystander":
            return await Cell(self.frontend, self.core, await self._warm(name), clients).measure()
        plain, beside = await self._warm("plain"), await self._warm("repeated")
        return await Cell(self.frontend, self.core, plain, clients - 1, beside).measure()

    async def _warm(self, name: str) -> Cases:
        """Return a load's cases, each of which has been answered before."""
        if name not in self._cases:
            load, recorded = LOADS[name], recording.load(name)
            tokenizer = self.frontend.renderer.tokenizer
            cases = self._cases[name] = [
                (await Request.of(case, load, tokenizer, self.ours), recorded[case.id])
                for case in load.cases(self._args.data)[:CASES]
            ]
            await Cell(self.frontend, self.core, cases, CASES // 2).measure()
            gc.collect()
            gc.freeze()  # An engine's own process would not hold the recordings.
        return self._cases[name]


async def measure(args: argparse.Namespace) -> list[Json]:
    asyncio.get_running_loop().set_default_executor(Inline())
    stock, ours, rows = Server(False, args), Server(True, args), []
    # A full collection would go through the API's objects too, which no engine holds.
    gc.set_threshold(*gc.get_threshold()[:2], sys.maxsize >> 32)
    await ours.frontend.install(load_vocabulary(ours.core.vllm_config), Defaults())
    for name in args.loads:
        for clients in (each for each in args.clients if each > 1 or name != "bystander"):
            with slow_masks.remembered() if name == "sql" else nullcontext():
                rows.append(await _compare(stock, ours, name, clients))
            if args.json:
                print(json.dumps(rows[-1]), flush=True)
    assert ours.frontend.sandbox
    await ours.frontend.sandbox.close()
    return rows


async def _compare(stock: Server, ours: Server, name: str, clients: int) -> Json:
    theirs, figures = await stock.measure(name, clients), await ours.measure(name, clients)
    with ours.core.account.counting():
        limit = await ours.measure(name, clients, price=0)
    return _row(name, clients, theirs, figures, limit)


def _row(name: str, clients: int, stock: Figures, ours: Figures, limit: Figures) -> Json:
    return {
        "load": name,
        "clients": clients,
        "stock": stock.rate,
        "gadserve": ours.rate,
        "limit": limit.rate,
        "times_stock": ours.rate / stock.rate,
        "limit_times_stock": limit.rate / stock.rate,
        "stock_engine_us": stock.engine * 1e6,
        "engine_us": ours.engine * 1e6,
        "own_engine_us": limit.own * 1e6,
        "hosts_us": ours.hosts * 1e6,
        "stock_idle": stock.idle,
        "idle": ours.idle,
        "stock_tokens": stock.tokens,
        "tokens": ours.tokens,
        "simulated": True,
    }


def main() -> None:
    parser = options.command("pace", __doc__, resumes=False)
    options.add_selection(parser, "--loads", NAMES)
    parser.add_argument("--clients", type=options.positive, nargs="+", default=[1, 32, 256])
    parser.add_argument("--json", action="store_true", help="print a line for each cell")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = asyncio.run(measure(args))
    if not args.json:
        print(table([row | {"simulated": None} for row in rows]), end="\n\n")
    print(CAVEAT, file=sys.stderr if args.json else sys.stdout)


if __name__ == "__main__":
    main()
