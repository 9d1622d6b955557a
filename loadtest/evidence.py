"""What `stated` and `supported` are worth, at temperature 0. Answers are judged here.

    python -m loadtest.evidence --url http://localhost:8000 --limit 100

    sroie         a receipt's date and total
    receipts      items and a total that must be their sum
    citations     XQuAD, the gold passage and a distractor
    unanswerable  the same without the gold passage
    fever, wice   labelled claims through /v1/grammars/check. WiCE has oracle retrieval.
    explained     a label beside the model's own explanation, and the same with the label swapped

The row `without` lacks the two checks, and keeps any other.
"""

import argparse
import asyncio
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from gadserve.request.unchecked import without_checks

from loadtest.harness import options
from loadtest.harness.client import Client, Reply, connect
from loadtest.harness.data import Json
from loadtest.harness.trials import Trials, add_trial_options, count, mean, rate
from loadtest.tasks import entailment, receipts, sroie, xquad
from loadtest.tasks.case import Case

TASKS: dict[str, Callable[[Path], list[Case]]] = {
    "sroie": sroie.cases,
    "receipts": partial(receipts.cases, stated=True),
    "citations": partial(xquad.cases, supported=True),
    "unanswerable": partial(xquad.cases, answerable=False, supported=True),
    "fever": partial(entailment.claims, "fever-symmetric"),
    "wice": partial(entailment.claims, "wice"),
    "explained": entailment.explained,
}
ROWS = ("without", "with")
_NEED_THE_CHECK = ("fever", "wice", "explained")


async def check(client: Client, case: Case, text: str) -> Reply:
    response = await client.http.post(
        "/v1/grammars/check", json=case.constraint | {"texts": [text]}
    )
    return Reply(200, json.dumps(response.raise_for_status().json()["results"][0]))


async def ask(task: str, row: str, client: Client, case: Case) -> Reply:
    if task in ("fever", "wice"):
        return await check(client, case, case.prompt)
    request = await case.request("checks") | {"temperature": 0}
    reply = await client.chat(
        request if row == "with" else without_checks(request, "stated", "supported")
    )
    if task == "explained" and reply.ok:
        answer = json.loads(reply.content)
        answer["outlook"] = "bad" if answer["outlook"] == "good" else "good"
        reply.verification["swapped"] = json.loads(
            (await check(client, case, json.dumps(answer))).content
        )
    return reply


def summary(task: str, records: list[Json], _: list[Json]) -> Json:
    def where(fact: str, wanted: bool = True) -> list[Json]:
        return [r for r in records if r["valid"] and bool(r.get(fact)) == wanted]

    cited = where("grounded")
    columns: dict[str, Callable[[], Json]] = {
        "sroie": lambda: {
            "Right values": sum(r.get("right", 0) for r in records),
            "Wrong values": sum(r.get("wrong", 0) for r in records),
        },
        "receipts": lambda: {
            "All amounts right": rate(records, "correct"),
            "Wrong 200s": len(where("correct", False)),
        },
        "citations": lambda: {
            "Right answers": count(records, "right"),
            "Of those, citing the gold answer": rate(where("right"), "holds_gold"),
            "Of cited answers, citing it": rate(cited, "holds_gold"),
            "Median sentences": median(r["sentences"] for r in cited) if cited else None,
        },
        "unanswerable": lambda: {"Cited": rate(records, "grounded")},
        "explained": lambda: {
            "Right labels flagged": rate(where("correct"), "caught"),
            "The same, swapped": rate(where("correct"), "swap_caught"),
            "Wrong labels flagged": rate(where("correct", False), "caught"),
        },
    }
    if task not in columns:
        passed = {name: rate(where("true", true), "passed") for name, true in _CLAIMS.items()}
        return {"Right": rate(records, "correct")} | passed
    outcomes = {"Requests": len(records), "Errors": count(records, "failed")}
    return outcomes | columns[task]() | {"Model tokens": mean(records, "tokens")}


_CLAIMS = {"Supported ones passed": True, "Others passed": False}


async def measure(args: argparse.Namespace, trials: Trials) -> None:
    async with connect(args.url, options.api_key()) as client:
        for task in args.tasks:
            cases = TASKS[task](args.data)
            for row in ["with"] if task in _NEED_THE_CHECK else args.rows:
                await trials.run(client, task, row, cases, partial(ask, task, row))


def main() -> None:
    parser = options.command("evidence", __doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="a running gadserve")
    options.add_selection(parser, "--tasks", TASKS)
    options.add_selection(parser, "--rows", ROWS)
    add_trial_options(parser)
    args = parser.parse_args()
    trials = Trials(args)
    try:
        if not args.report:
            asyncio.run(measure(args, trials))
    finally:
        print(trials.report(args.tasks, ROWS, summary))


if __name__ == "__main__":
    main()
