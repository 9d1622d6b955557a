"""Are answers grounded? Citations and totals, judged here and not by the server.

    python -m loadtest.grounding --stock-url http://localhost:8001   # rows stock, instructor
    python -m loadtest.grounding --url http://localhost:8000         # rows mask, gadserve

Stored rows are joined, so the two servers need not run at the same time. The experiments:

    citations     XQuAD, the gold passage and a distractor
    receipts      items and a total that must be their sum
    altered       the same with a false printed total, where the honest end is a refusal
    unanswerable  XQuAD without the gold passage, and a nullable answer

The row `steered` runs only when named: it forces every quote with `enforce: "steer"`.
"Refused" is a 422, or Instructor giving up. Tokens are generated ones, over all attempts.
"""

import argparse
import asyncio
import logging
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gadserve.commands.modes import MASKING
from pydantic import BaseModel

from loadtest.grounding import retrying
from loadtest.harness import options
from loadtest.harness.client import Client, Reply, connect
from loadtest.harness.data import Json
from loadtest.harness.stats import ratio
from loadtest.harness.trials import Ask, Trials, add_trial_options, count, mean, rate
from loadtest.tasks import receipts, xquad
from loadtest.tasks.case import Case, Level

TEMPERATURE = 0.7
TASKS: dict[str, tuple[Callable[[Path], list[Case]], type[BaseModel]]] = {
    "citations": (xquad.cases, retrying.Answer),
    "receipts": (receipts.cases, retrying.Receipt),
    "altered": (partial(receipts.cases, altered=True), retrying.Receipt),
    "unanswerable": (partial(xquad.cases, answerable=False), retrying.NullableAnswer),
}
STOCK_ROWS = ("stock", "instructor")
ROWS = (*STOCK_ROWS, "mask", "steered", "gadserve")


def asker(row: str, shape: type[BaseModel], retries: int, seeded: bool) -> Ask:
    if row == "instructor":
        return partial(retrying.ask, shape, retries, TEMPERATURE)
    level: Level = "checks" if row in ("steered", "gadserve") else "grammar"
    fields = {"temperature": TEMPERATURE} | (MASKING if row == "mask" else {})

    async def ask(client: Client, case: Case) -> Reply:
        request = await case.request(level) | fields
        if seeded:
            request["seed"] = zlib.crc32(case.id.encode())
        return await client.chat(_steered(request) if row == "steered" else request)

    return ask


def _steered(part: Any) -> Any:
    """Force each quote, whatever the model meant."""
    if not isinstance(part, dict):
        return part
    if "quote" in part.get("x-check", ()):
        return part | {"x-check": part["x-check"] | {"enforce": "steer"}}
    return {key: _steered(value) for key, value in part.items()}


def summary(task: str, records: list[Json], _: list[Json]) -> Json:
    valid = [record for record in records if record["valid"]]
    tokens = sum(record["tokens"] for record in records)
    columns: dict[str, Json] = {
        "citations": {
            "False citation, of returned": rate(valid, "false_citation"),
            "Grounded": rate(records, "grounded"),
            "Answer holds gold": rate(records, "right"),
            "Quote holds gold": rate(records, "holds_gold"),
            "Tokens a grounded answer": ratio(tokens, count(records, "grounded")),
        },
        "receipts": {
            "Does not add up, of returned": rate(valid, "bad_sum"),
            "True total": rate(records, "true_total"),
            "True total, of returned": rate(valid, "true_total"),
        },
        "altered": {
            "Changed to fit": rate(records, "adds_up"),
            "Of those, to the true total": rate(
                [r for r in valid if r.get("adds_up")], "true_total"
            ),
            "Does not add up": rate(records, "bad_sum"),
        },
        "unanswerable": {
            "Abstains": rate(records, "abstained"),
            "Answers": rate(records, "answered"),
            "Overruled": rate(records, "overruled"),
            "False citation, of returned": rate(valid, "false_citation"),
        },
    }
    outcomes = {
        "Returned": rate(records, "valid"),
        "Refused": rate(records, "refused"),
        "Other errors": count(records, "failed") - count(records, "refused") or None,
    }
    return outcomes | columns[task] | {"Model tokens": mean(records, "tokens")}


async def measure(args: argparse.Namespace, trials: Trials) -> None:
    for task in args.tasks:
        load, shape = TASKS[task]
        cases = load(args.data)
        for row in args.rows:
            if url := args.stock_url if row in STOCK_ROWS else args.url:
                async with connect(url, options.api_key()) as client:
                    ask = asker(row, shape, args.retries, args.seeded)
                    await trials.run(client, task, row, cases, ask)


def main() -> None:
    parser = options.command("grounding", __doc__)
    parser.add_argument("--url", help="a running gadserve")
    parser.add_argument("--stock-url", help="a running stock vLLM")
    options.add_selection(parser, "--tasks", TASKS)
    options.add_selection(parser, "--rows", ROWS)
    parser.set_defaults(rows=[row for row in ROWS if row != "steered"])
    parser.add_argument("--seeded", action="store_true", help="so that rows draw alike")
    parser.add_argument("--retries", type=int, default=2, help="Instructor's max_retries")
    add_trial_options(parser)
    args = parser.parse_args()
    if not (args.url or args.stock_url or args.report):
        parser.error("give --url, --stock-url or --report")
    logging.getLogger("instructor").setLevel(logging.CRITICAL)  # It logs each failed attempt.
    trials = Trials(args)
    try:
        if not args.report:
            asyncio.run(measure(args, trials))
    finally:
        print(trials.report(args.tasks, ROWS, summary))


if __name__ == "__main__":
    main()
