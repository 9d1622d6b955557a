"""The infinite SLIA and INV-BV grammars, where truth is a long `exact` run.

    python -m loadtest.fidelity.sygus --url http://localhost:8000

Each problem is a grammar of its own, so `auto` is measured as a first request.
"""

import argparse
import asyncio
from collections import Counter
from statistics import fmean

from loadtest.fidelity.truth import excess_distance
from loadtest.harness import options
from loadtest.harness.client import Client, connect, in_parallel
from loadtest.harness.data import Json, read, shuffled
from loadtest.harness.results import table


async def problem(client: Client, record: Json, args: argparse.Namespace) -> list[Json]:
    body = {"messages": [{"role": "user", "content": record["prompt"]}], "temperature": 1}
    body |= {"structured_outputs": {"grammar": record["grammar"]}, "max_tokens": args.max_tokens}
    exact = {"n": args.truth, "alignment": {"mode": "exact", "budget": args.budget}}
    response = await client.http.post("/v1/chat/completions", json=body | exact)
    if not response.is_success:
        return [{"Problem": record["id"], "Method": response.json()["error"]["code"]}]
    seen = Counter(choice["message"]["content"] for choice in response.json()["choices"])
    truth, rows = {text: count / args.truth for text, count in seen.items()}, []
    for method, alignment in (("mask", {"mode": "mask"}), ("first", {"beta": 0.0})):
        bodies = [body | {"alignment": alignment}] * args.draws
        replies = await in_parallel(client.chat, bodies, 16, f"{record['id']} {method}")
        distance = excess_distance([reply.content for reply in replies], truth)
        tokens = fmean(reply.model_tokens for reply in replies)
        rows.append(
            {"Problem": record["id"], "Method": method, "Distance": distance, "Tokens": tokens}
        )
    return rows


async def measure(args: argparse.Namespace) -> None:
    async with connect(args.url, options.api_key()) as client:
        for name in args.sets:
            records = shuffled(read(f"gad/{name}.jsonl", args.data))[: args.limit]
            print(table([row for each in records for row in await problem(client, each, args)]))


if __name__ == "__main__":
    parser = options.command("fidelity.sygus", __doc__, resumes=False)
    parser.add_argument("--url", default="http://localhost:8000", help="a running gadserve")
    options.add_selection(parser, "--sets", ("slia", "inv_bv"))
    for flag, default, text in (
        ("--limit", 1, "problems of each set"),
        ("--truth", 64, "exact draws a problem"),
        ("--budget", 4096, "for each of those"),
        ("--draws", 16, "for each method"),
        ("--max-tokens", 100, "of an answer"),
    ):
        parser.add_argument(flag, type=options.positive, default=default, help=text)
    asyncio.run(measure(parser.parse_args()))
