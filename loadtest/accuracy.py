"""What alignment is worth: tasks with known answers, on equal prompts, against one gadserve.

    python -m loadtest.accuracy --url http://localhost:8000 --tasks spider bfcl --limit 48

Masking rows get the bare grammar, no check and no retry, as on other servers. Unconstrained
answers are cut out of their prose or code fence before they are judged. An error counts as a wrong
answer. "Valid but wrong" is a share of the valid answers. The gain is in points of accuracy on the
cases that both rows have, with its 95% interval.
"""

import argparse
import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gadserve.commands.modes import MASKING
from gadserve.commands.statistics import paired_gain

from loadtest.harness import options
from loadtest.harness.client import Client, Reply, connect
from loadtest.harness.data import Json
from loadtest.harness.stats import share
from loadtest.harness.trials import Trials, add_trial_options, count, mean, rate
from loadtest.tasks import banking77, bfcl, finentity, gsm8k, humaneval, spider
from loadtest.tasks.case import Case, Level

TASKS: dict[str, Callable[[Path], list[Case]]] = {
    "gsm8k": gsm8k.cases,
    "spider": spider.cases,
    "humaneval": humaneval.cases,
    "finentity": finentity.cases,
    "bfcl": bfcl.cases,
    "banking77": banking77.cases,
    "banking77-tool": banking77.tool_cases,
}


@dataclass(frozen=True, slots=True)
class Row:
    level: Level
    temperature: float
    scratchpad: bool = False
    votes: bool = False
    auto: bool = False  # The scratchpad is `auto`.


ROWS = {
    "unconstrained": Row("none", 0),
    "mask-greedy": Row("grammar", 0),
    "mask-sampled": Row("grammar", 0.7),
    "ours": Row("default", 0),
    "ours-sampled": Row("default", 0.7),
    "ours-checks": Row("checks", 0),
    "ours-scratchpad": Row("default", 0, scratchpad=True),
    "ours-auto": Row("default", 0, auto=True),
    "ours-full": Row("checks", 0.7, scratchpad=True, votes=True),
}
ABLATIONS = ("ours-checks", "ours-scratchpad", "ours-auto")  # Run only when named.


async def ask(row: Row, scratchpad: int, votes: int, client: Client, case: Case) -> Reply:
    request = await case.request(row.level) | {"temperature": row.temperature}
    if row.level == "grammar":
        request |= MASKING
    if row.scratchpad and scratchpad:
        request["scratchpad"] = scratchpad
    if row.auto:
        request["scratchpad"] = "auto"
    if row.votes:
        request["alignment"] = {"votes": votes}
    return await client.chat(request)


def summary(task: str, records: list[Json], all_rows: list[Json]) -> Json:
    valid = [record for record in records if record["valid"]]
    return {
        "Errors": count(records, "failed"),
        "Valid": rate(records, "valid"),
        "Valid but wrong": share(len(valid) - count(valid, "correct"), len(valid)),
        "Wrong with no flag": share(sum(map(_is_quietly_wrong, records)), len(records)),
        "Accuracy": rate(records, "correct"),
        "Gain on mask-greedy": gain(records, all_rows, "mask-greedy"),
        "Gain on unconstrained": gain(records, all_rows, "unconstrained"),
        "Fail to run": count(records, "fails_to_run") if task == "spider" else None,
        "Repaired": count(records, "repaired") or None,
        "Of those, right": count([r for r in records if r.get("repaired")], "correct") or None,
        "Entity recall": f"{mean(records, 'recall'):.0%}" if task == "finentity" else None,
        "Empty lists": rate(valid, "empty") if task == "finentity" else None,
        "Model tokens": mean(records, "tokens"),
    }


def _is_quietly_wrong(record: Json) -> bool:
    """Other servers have no flags but their errors, so the rows that stand for them get none."""
    is_flagged = record["flagged"] if record["row"].startswith("ours") else record["failed"]
    return bool(record["valid"] and not record.get("correct") and not is_flagged)


def gain(records: list[Json], all_rows: list[Json], baseline: str) -> str | None:
    base = {r["id"]: bool(r.get("correct")) for r in all_rows if r["row"] == baseline}
    shared = [record for record in records if record["id"] in base and record["row"] != baseline]
    if not shared:
        return None
    ours = [bool(record.get("correct")) for record in shared]
    return str(paired_gain(ours, [base[record["id"]] for record in shared]))


async def measure(args: argparse.Namespace, trials: Trials) -> None:
    async with connect(args.url, options.api_key()) as client:
        for task in args.tasks:
            cases = TASKS[task](args.data)
            scratchpad = cases[0].max_tokens if task == "gsm8k" else args.scratchpad
            for row in args.rows:
                send = partial(ask, ROWS[row], scratchpad, args.votes)
                await trials.run(client, task, row, cases, send)


def main() -> None:
    parser = options.command("accuracy", __doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="a running gadserve")
    options.add_selection(parser, "--tasks", TASKS)
    options.add_selection(parser, "--rows", ROWS)
    parser.set_defaults(rows=[row for row in ROWS if row not in ABLATIONS])
    parser.add_argument("--votes", type=options.positive, default=3, help="for ours-full")
    parser.add_argument(
        "--scratchpad", type=int, default=48, help="tokens; GSM8K gets as many as its free row"
    )
    add_trial_options(parser)
    args = parser.parse_args()
    trials = Trials(args)
    try:
        if not args.report:
            asyncio.run(measure(args, trials))
    finally:
        print(trials.report(args.tasks, list(ROWS), summary))


if __name__ == "__main__":
    main()
