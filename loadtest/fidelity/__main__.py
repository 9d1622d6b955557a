"""Total variation from the posterior, against model tokens: gadserve beside other samplers.

    ./run --group peers python -m loadtest.fidelity --url http://localhost:8000

gadserve is called over HTTP, one request a draw, at temperature 1. It learns from the first
`--learn` prompts of a task and is measured, with `alignment.learn` off, on the last `--prompts`.
Truth and peers use the same model in plain transformers. Distances are given above sampling
noise: the distance that as many true draws would show. Results are stored, so a run resumes.
"""

import argparse
import asyncio
import time
import uuid
from functools import cache
from random import Random
from statistics import fmean

from tqdm import tqdm

from loadtest.fidelity.peers import PEERS
from loadtest.fidelity.report import plot, report
from loadtest.fidelity.tasks import TASKS, Task
from loadtest.fidelity.truth import Language, Reference, TokenTree, excess_distance
from loadtest.harness import options
from loadtest.harness.client import Client, connect, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.results import Store

# Weighing no learned values is what the first request on a grammar does.
OURS: dict[str, Json] = {"mask": {"mode": "mask"}, "first": {"beta": 0.0}, "learned": {}}
OURS |= {f"beta {beta}": {"beta": beta} for beta in (0.8, 1.2, 1.5)}
reference = cache(Reference)


class Benchmark:
    def __init__(self, args: argparse.Namespace, client: Client, store: Store, name: str) -> None:
        self.args, self.client, self.store = args, client, store
        self.key = {"model": client.model, "task": name}
        self.task: Task = TASKS[name](args.data)
        self.salt = uuid.uuid4().hex  # Keeps what earlier runs taught out of this one.

    async def run(self) -> None:
        args = self.args
        due = [m for m in args.methods if args.redo or self.key | {"method": m} not in self.store]
        if not due:
            return
        language = Language(reference(self.client.model), self.task.strings)
        trees = [TokenTree(language, prompt) for prompt in self.task.prompts[-args.prompts :]]
        truths = [tree.posterior() for tree in tqdm(trees, desc="truth", leave=False)]
        if any(method in OURS and method not in ("mask", "first") for method in due):
            await self._ask(self.task.prompts[: args.learn], {}, "learning")
        for method in due:
            texts, costs = await (
                self._ours(method) if method in OURS else self._peer(method, trees)
            )
            distance = fmean(map(excess_distance, texts, truths))
            self.store.add(self.key | {"method": method, "distance": distance} | costs)

    async def _ask(self, prompts: list[str], alignment: Json, label: str) -> list[Json]:
        async def one(prompt: str) -> Json:
            body = {"messages": [{"role": "user", "content": prompt}], "temperature": 1}
            body |= {"structured_outputs": self.task.constraint, "alignment": alignment}
            reply = await self.client.chat(body | {"cache_salt": self.salt})
            if not reply.ok or not reply.alignment:
                raise RuntimeError(f"The server answered {reply.status}: {reply.error}")
            return {"text": reply.content, **reply.alignment}

        return await in_parallel(one, prompts, self.args.concurrency, f"{self.key['task']} {label}")

    async def _ours(self, method: str) -> tuple[list[list[str]], Json]:
        draws = self.args.first_draws if method == "first" else self.args.draws
        prompts = [p for p in self.task.prompts[-self.args.prompts :] for _ in range(draws)]
        began = time.perf_counter()
        replies = await self._ask(prompts, OURS[method] | {"learn": False}, method)
        costs = {name: fmean(reply[name] for reply in replies) for name in ("tokens", "recomputed")}
        costs |= {"seconds": (time.perf_counter() - began) / len(replies), "draws": len(replies)}
        texts = [reply["text"] for reply in replies]
        return [texts[start : start + draws] for start in range(0, len(texts), draws)], costs

    async def _peer(self, method: str, trees: list[TokenTree]) -> tuple[list[list[str]], Json]:
        random, draws = Random(0), range(self.args.draws)
        drawn = [
            await asyncio.gather(*(PEERS[method](tree, random) for _ in draws))
            for tree in tqdm(trees, desc=method, leave=False)
        ]
        tokens = [count for each in drawn for _, count in each]
        texts = [[trees[0].language.text(prefix) for prefix, _ in each] for each in drawn]
        return texts, {"tokens": fmean(tokens), "draws": len(tokens)}


async def measure(args: argparse.Namespace, store: Store) -> None:
    for name in args.tasks:
        async with connect(args.url, options.api_key()) as client:
            await Benchmark(args, client, store, name).run()


def main() -> None:
    parser = options.command("fidelity", __doc__)
    add, positive = parser.add_argument, options.positive
    add("--url", default="http://localhost:8000", help="a running gadserve")
    options.add_selection(parser, "--tasks", TASKS)
    options.add_selection(parser, "--methods", [*OURS, *PEERS])
    add("--learn", type=positive, default=200, help="requests to learn from")
    add("--prompts", type=positive, default=6, help="prompts to measure on")
    add("--draws", type=positive, default=25, help="for each prompt and method")
    add("--first-draws", type=positive, default=8, help="the same for `first`, which is slow")
    add("--concurrency", type=positive, default=16, help="requests in flight")
    args = parser.parse_args()
    store = Store(args.out, key=("model", "task", "method"))
    try:
        if not args.report:
            asyncio.run(measure(args, store))
    finally:
        print(report(store.records))
        plot(store.records, args.out.with_suffix(".png"))


main()
