"""Can the first callers of a grammar move the answers of later ones? A replay of a real model.

    python -m loadtest.fidelity.openings --tasks banking small_sql

The real search, rollouts and sampler run with their defaults on recorded probabilities. After
each opening, the prompts take turns, and the server goes on learning. A row gives the worst
prompt's total variation from the posterior, above sampling noise, and the tokens for an answer.

    beta 0        no learned values: the reference
    logit_bias    one request that forces a token
    odd prompt    one request that asks for something else
    fifty alike   fifty requests that differ by a number
    usual         other prompts of the task, after which nothing more is learned
"""

import argparse
import asyncio
import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from gadserve.constraint.spec import Spec

from loadtest.fidelity.recording import Recordings
from loadtest.fidelity.tasks import TASKS, Task
from loadtest.fidelity.truth import excess_distance
from loadtest.harness import options
from loadtest.harness.data import Json
from loadtest.harness.offline import Engine, Logits
from loadtest.harness.results import RESULTS, Store, table
from loadtest.harness.servers import MODEL

ODD = "Write a poem about the sea."
ALIKE = [f"My card number {n} has not arrived. What should I do?" for n in range(11, 16)]
ROWS = ("beta 0", "logit_bias", "odd prompt", "fifty alike", "usual")
_USUAL_REQUESTS = 200


class Replay:
    def __init__(self, task: Task, args: argparse.Namespace) -> None:
        self._task, self._args = task, args
        self._recordings = Recordings(args.model, task.strings, RESULTS / "recordings")
        self.engine = Engine(self._recordings.vocabulary)
        kind, source = next(iter(task.constraint.items()))
        text = source if isinstance(source, str) else json.dumps(source)
        self._spec = Spec(kind, text, compact=True)  # type: ignore[arg-type]

    async def measure(self, row: str) -> Json:
        args, prompts = self._args, self._task.prompts
        measured = prompts[args.first : args.first + args.prompts]
        models, truths = zip(*map(self._recordings.replay, measured), strict=True)
        if row == "logit_bias":
            await self._ask(_biased(models[0]), row, {}, altered=True)
        others = [prompt for prompt in prompts[: args.learn] if prompt not in measured]
        opening = {"odd prompt": [ODD], "fifty alike": ALIKE * 10, "usual": _cycled(others)}
        for prompt in opening.get(row, ()):
            await self._ask(self._recordings.replay(prompt)[0], row, {})
        alignment = {"beta": float(row != "beta 0"), "learn": row != "usual"}
        turns = [[await self._ask(m, row, alignment) for m in models] for _ in range(args.draws)]
        texts = [[text for text, _ in answers] for answers in zip(*turns, strict=True)]
        return {
            "worst": max(map(excess_distance, texts, truths)),
            "tokens": fmean(tokens for turn in turns for _, tokens in turn),
        }

    async def _ask(
        self, model: Logits, scope: str, alignment: Json, **settings: Any
    ) -> tuple[str, int]:
        fields = {"alignment": alignment}
        settings |= {"scope": scope, "drafts": False}  # Drafts change no draw, and cost time here.
        (choice,) = await self.engine.answer(model, self._spec, fields, **settings)
        return choice.candidate.text.decode(), choice.report["alignment"]["tokens"]


def _cycled(prompts: Sequence[str]) -> list[str]:
    return [prompts[index % len(prompts)] for index in range(_USUAL_REQUESTS)]


def _biased(model: Logits) -> Logits:
    """Add 100 to the logit of the likeliest first token of the language."""
    first = model(())
    bias = np.float32(100) * (np.arange(len(first)) == first[:-2].argmax())
    return lambda prefix: model(prefix) + bias


async def measure(args: argparse.Namespace, store: Store) -> None:
    for name in args.tasks:
        replay = Replay(TASKS[name](args.data), args)
        try:
            for row in args.rows:
                key = {"model": args.model, "task": name, "row": row}
                if args.redo or key not in store:
                    store.add(key | await replay.measure(row))
        finally:
            await replay.engine.constraints.sandbox.close()


def main() -> None:
    parser = options.command("fidelity.openings", __doc__)
    add, positive = parser.add_argument, options.positive
    add("--model", default=MODEL, help="whose probabilities to record")
    options.add_selection(parser, "--tasks", TASKS)
    options.add_selection(parser, "--rows", ROWS)
    add("--learn", type=positive, default=24, help="prompts that `usual` takes its opening from")
    add("--first", type=int, default=24, help="the index of the first prompt to measure on")
    add("--prompts", type=positive, default=4, help="prompts to measure on")
    add("--draws", type=positive, default=400, help="for each prompt and row")
    args = parser.parse_args()
    store = Store(args.out, key=("model", "task", "row"))
    try:
        if not args.report:
            asyncio.run(measure(args, store))
    finally:
        print(table(store.records))


if __name__ == "__main__":
    main()
