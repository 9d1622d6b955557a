"""Does `alignment.confidence` tell right values from wrong ones? Each scalar is one sample.

    python -m loadtest.confidence --url http://localhost:8000 --first 80 --limit 100 --plot FILE

The answer is drawn at temperature 0. It is compared with the mean log probability of the value's
tokens, and with how many of five answers at temperature 0.7 have the same value at its path.
"""

import argparse
import asyncio
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.json.schema import pointer

from loadtest.confidence.report import plot, summary
from loadtest.harness import options
from loadtest.harness.client import Client, Reply, connect, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.results import Store, grouped, table
from loadtest.harness.trials import add_trial_options
from loadtest.tasks import bfcl, finentity, sroie
from loadtest.tasks.case import Case

TASKS: dict[str, Callable[[Path], list[Case]]] = {
    "sroie": sroie.cases,
    "bfcl": bfcl.cases,
    "finentity": finentity.cases,
}


def _document(reply: Reply) -> str:
    return str(reply.tool_calls[0]["arguments"]) if reply.tool_calls else reply.content


def _scalars(text: bytes, start: int = 0) -> Iterator[Value]:
    root = Document(start).feed(text, final=True).root
    values = root.walk() if root else ()
    return (v for v in values if v.data is not None and not isinstance(v.data, list | dict))


def _mean_logprobs(reply: Reply) -> dict[str, float]:
    """By path. A tool's arguments are found in the text of the tokens."""
    text, owners = b"", list[int]()
    for number, token in enumerate(reply.logprobs):
        text, owners = text + bytes(token["bytes"]), owners + [number] * len(token["bytes"])
    key = b'"arguments"'
    start = text.index(key) + len(key) if reply.tool_calls else 0
    return {
        pointer(value.path): fmean(reply.logprobs[n]["logprob"] for n in {*owners[inside]})
        for value in _scalars(text, start)
        for quoted in [isinstance(value.data, str) and bool(value.data)]
        for inside in [slice(value.start + quoted, (value.end or 0) - quoted)]
    }


async def trial(client: Client, case: Case, votes: int) -> list[Json]:
    request = await case.request("checks")
    scored = {"temperature": 0, "logprobs": True, "alignment": {"confidence": True}}
    if not (reply := await client.chat(request | scored)).ok:
        return []
    others = await asyncio.gather(
        *(client.chat(request | {"temperature": 0.7}) for _ in range(votes))
    )
    ballots: list[dict[Any, Any]] = [
        {value.path: value.data for value in _scalars(_document(other).encode())}
        for other in others
        if other.ok
    ]
    document, logprobs = _document(reply), _mean_logprobs(reply)
    assert case.is_right
    return [
        {
            "right": case.is_right(reply, json.loads(document), value.path),
            "confidence": reply.alignment["confidence"][pointer(value.path)],
            "logprob": logprobs[pointer(value.path)],
            "votes": sum(ballot.get(value.path) == value.data for ballot in ballots),
        }
        for value in _scalars(document.encode())
    ]


async def measure(args: argparse.Namespace, store: Store) -> None:
    async with connect(args.url, options.api_key()) as client:

        async def run(job: tuple[Json, Case]) -> None:
            key, case = job
            store.add(key | {"values": await trial(client, case, args.votes)})

        jobs = [
            ({"model": client.model, "task": task, "id": case.id}, case)
            for task in args.tasks
            for case in TASKS[task](args.data)[args.first :][: args.limit]
        ]
        due = [job for job in jobs if args.redo or job[0] not in store]
        await in_parallel(run, due, args.concurrency, "confidence")


def main() -> None:
    parser = options.command("confidence", __doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="a running gadserve")
    options.add_selection(parser, "--tasks", TASKS)
    parser.add_argument("--votes", type=int, default=5, help="answers to compare with")
    parser.add_argument("--plot", type=Path, help="draw calibration and risk against coverage")
    add_trial_options(parser)
    args = parser.parse_args()
    store = Store(args.out, key=("model", "task", "id"))
    if not args.report:
        asyncio.run(measure(args, store))
    samples = {
        key: [value for record in records for value in record["values"]]
        for key, records in grouped(store.records, "model", "task").items()
    }
    print(table([{"Model": m, "Task": t} | summary(each) for (m, t), each in samples.items()]))
    if args.plot:
        plot({task: each for (_, task), each in samples.items()}, args.plot)


if __name__ == "__main__":
    main()
