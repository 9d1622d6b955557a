"""What alignment costs on long free text: model tokens over HTTP, and memory with no model.

    python -m loadtest.fidelity.long --url http://localhost:8000

`min_tokens` and `minLength` hold the answers to about 500 tokens.
"""

import argparse
import asyncio
import json
import time
import tracemalloc
from statistics import fmean

import numpy as np
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary

from loadtest.harness import options
from loadtest.harness.client import Client, connect, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.offline import Engine
from loadtest.harness.results import table
from loadtest.tasks import banking77
from loadtest.tasks.case import closed_object

TOKENS = 500
PROMPT = "Write a long, detailed essay for this bank customer{}.\n{}"
ESSAY = closed_object(essay={"type": "string", "minLength": 4 * TOKENS})
FORMS: dict[str, tuple[str, Json]] = {
    "JSON string": (', as JSON with the field "essay"', {"json": ESSAY}),
    "Regex, no digits or line breaks": ("", {"regex": r"[^0-9\n]+"}),
}


async def tokens(client: Client, args: argparse.Namespace, form: str, mode: str) -> Json:
    ending, constraint = FORMS[form]
    body = {"structured_outputs": constraint, "alignment": {"mode": mode}, "temperature": 1}
    body |= {"min_tokens": TOKENS, "max_tokens": TOKENS + 50}
    bodies = [
        body | {"messages": [{"role": "user", "content": PROMPT.format(ending, record["text"])}]}
        for record in banking77.messages(args.data)[-args.limit :]
    ]
    replies = await in_parallel(client.chat, bodies, args.limit, f"{form} {mode}")
    return {
        "Form": form,
        "Mode": mode,
        "Answered": sum(reply.ok for reply in replies),
        "Returned tokens": fmean(reply.completion_tokens for reply in replies),
        "Model tokens": fmean(reply.model_tokens for reply in replies),
    }


async def memory(engine: Engine, length: int) -> Json:
    """The search and its rollouts, on a model that writes letters for as long as it may."""
    logits_V = np.full(engine.vocabulary.size, -30, np.float32)
    logits_V[ord("a") : ord("z")] = 0
    spec = Spec("json", json.dumps({"type": "string"}))
    await engine.answer(lambda _: logits_V, spec)
    tracemalloc.start()
    began = time.process_time()
    (choice,) = await engine.answer(lambda _: logits_V, spec, max_tokens=length)
    seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"Tokens": len(choice.candidate.nodes), "Peak KB": peak / 1024, "CPU s": seconds}


async def measure(args: argparse.Namespace) -> None:
    async with connect(args.url, options.api_key()) as client:
        print(table([await tokens(client, args, f, m) for f in FORMS for m in ("mask", "auto")]))
    engine = Engine(Vocabulary.of_bytes())
    try:
        print(table([await memory(engine, TOKENS * times) for times in (1, 3, 10)]))
    finally:
        await engine.constraints.sandbox.close()


if __name__ == "__main__":
    parser = options.command("fidelity.long", __doc__, resumes=False)
    parser.add_argument("--url", default="http://localhost:8000", help="a running gadserve")
    parser.add_argument("--limit", type=options.positive, default=16, help="answers a row")
    asyncio.run(measure(parser.parse_args()))
