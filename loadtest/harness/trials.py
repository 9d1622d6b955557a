"""Ask for each case once, judge the reply and store it. Shared by accuracy and grounding."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

from gadserve_client import Verification

from loadtest.harness.client import NO_RESPONSE, Client, Reply, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.options import positive
from loadtest.harness.results import Store, grouped, table
from loadtest.harness.stats import share
from loadtest.tasks.case import Case

Ask = Callable[[Client, Case], Awaitable[Reply]]
Summary = Callable[[str, list[Json], list[Json]], Json]  # Task, a row's records, the task's.


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--first", type=int, default=0, help="cases to pass over")
    parser.add_argument("--limit", type=positive, default=32, help="cases for each task and row")
    parser.add_argument("--concurrency", type=positive, default=16, help="requests in flight")


class Trials:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.store = Store(args.out, key=("model", "task", "row", "id"))

    async def run(self, client: Client, task: str, row: str, cases: list[Case], ask: Ask) -> None:
        def key(case: Case) -> Json:
            return {"model": client.model, "task": task, "row": row, "id": case.id}

        async def trial(case: Case) -> None:
            reply = await ask(client, case)
            if reply.status == NO_RESPONSE:  # Says nothing about the method, so it is not stored.
                raise ConnectionError(f"No response from {client.url}: {reply.error}")
            verdict = await asyncio.to_thread(case.verdict, reply)
            self.store.add(key(case) | _facts(reply) | verdict)

        chosen = cases[self.args.first :][: self.args.limit]
        due = [c for c in chosen if self.args.redo or key(c) not in self.store]
        await in_parallel(trial, due, self.args.concurrency, f"{task} {row}")

    def report(self, tasks: Sequence[str], rows: Sequence[str], summary: Summary) -> str:
        """One table for each model and task, of every row that is stored."""
        sections = []
        for (model, task), records in grouped(self.store.records, "model", "task").items():
            if task in tasks:
                found = grouped(records, "row")
                lines = [
                    {"Row": row} | summary(task, found[row,], records)
                    for row in rows
                    if (row,) in found
                ]
                sections.append(f"### {task}, {model}\n\n{table(lines)}")
        return "\n\n".join(sections) or table([])


def _facts(reply: Reply) -> Json:
    return {
        "status": reply.status,
        "failed": not reply.ok,
        "refused": reply.status == 422,
        "overruled": bool(reply.verification.get("overruled")),
        "flagged": not reply.ok or bool(Verification(**reply.verification).flags()),
        "repaired": bool(reply.verification.get("repairs")),
        "tokens": reply.model_tokens,
        "prompt_tokens": reply.usage.get("prompt_tokens"),
        "output": reply.error or reply.tool_calls or reply.content,
    }


def count(records: Sequence[Json], fact: str) -> int:
    return sum(bool(record.get(fact)) for record in records)


def rate(records: Sequence[Json], fact: str) -> str | None:
    return share(count(records, fact), len(records))


def mean(records: Sequence[Json], fact: str) -> float:
    return fmean(record.get(fact) or 0 for record in records)
