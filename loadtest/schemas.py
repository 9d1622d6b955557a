"""How much of JSON Schema the mask and the checker get right: `python -m loadtest.schemas`.

With no `--url` it needs no model, and runs JSONSchemaBench and the JSON Schema Test Suite through
the code behind `/v1/grammars/check`. With `--url` it counts the requests that end in a valid 200.
Both leave objects open, as JSON Schema does.
"""

import argparse
import asyncio
import json
import time
from collections import Counter
from typing import Any

import jsonschema
import numpy as np
import xgrammar as xgr
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.constraints import Constraints
from gadserve.answer.samples import judge_texts
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import ApiError
from gadserve.request.parsed import ParsedRequest
from tqdm import tqdm
from transformers import AutoTokenizer

from loadtest.harness import client, data

SETS = {
    "bench": "jsonschemabench/schemas.jsonl.gz",
    "required": "json-schema-test-suite/required.jsonl",
    "format": "json-schema-test-suite/format.jsonl",
}


async def conformance(name: str, constraints: Constraints, verbose: bool) -> None:
    counts, seconds = Counter[str](), []
    for group in tqdm([each for each in data.read(SETS[name]) if each["tests"]], desc=name):
        tests, label = group["tests"], group.get("id") or f"{group['file']}: {group['description']}"
        texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
        try:
            began = time.perf_counter()
            spec = Spec("json", json.dumps(group["schema"]), closed=False)
            compiled = await CompiledRequest.prepare(ParsedRequest(label=name), spec, constraints)
            seconds.append(time.perf_counter() - began)
            results = await judge_texts(compiled, texts, constraints.sandbox)
            passed = [result["grammar"] and result["checker"] for result in results]
            reasons: list[Any] = [result["violations"] or "the mask" for result in results]
        except ApiError as error:
            passed, reasons = [False] * len(tests), [error] * len(tests)
        blocked = [i for i, test in enumerate(tests) if test["valid"] and not passed[i]]
        leaked = [i for i, test in enumerate(tests) if not test["valid"] and passed[i]]
        valid = sum(test["valid"] for test in tests)
        counts.update(schemas=1, whole=not blocked, valid=valid, invalid=len(tests) - valid)
        counts.update(blocked=len(blocked), leaked=len(leaked))
        for index in leaked:
            tqdm.write(f"Let out: {label}, instance {index}: {texts[index][:200]}")
        for index in blocked if verbose else ():
            tqdm.write(f"Blocked: {label}, instance {index}: {str(reasons[index])[:200]}")
    median, p99 = np.percentile(seconds, [50, 99])
    print(
        f"{name}: {counts['whole']} of {counts['schemas']} schemas let every valid instance "
        f"through; {counts['valid'] - counts['blocked']} of {counts['valid']} valid instances "
        f"pass; {counts['leaked']} of {counts['invalid']} invalid ones pass. "
        f"Compile: median {median:.2f} s, p99 {p99:.2f} s."
    )


async def offline(args: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    vocabulary = Vocabulary(xgr.TokenizerInfo.from_huggingface(tokenizer))
    constraints = Constraints(Sandbox(vocabulary))
    try:
        for name in args.sets:
            await conformance(name, constraints, args.verbose)
    finally:
        await constraints.sandbox.close()


async def generation(args: argparse.Namespace) -> None:
    subsets = ("Github_easy", "Github_medium")
    groups = data.shuffled([g for g in data.read(SETS["bench"]) if g["subset"] in subsets])
    room = asyncio.Semaphore(16)

    async def outcome(api: Any, schema: Any) -> str:
        body = {
            "messages": [{"role": "user", "content": "Write a short example as JSON."}],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "x", "schema": schema},
            },
            "open_objects": True,
            "temperature": 0.7,
            "max_tokens": args.max_tokens,
        }
        async with room:
            reply = await api.chat(body)
        if not reply.ok:
            return f"{reply.status} {reply.error}"[:60]
        # Judged by another validator than the server's.
        validator = jsonschema.validators.validator_for(schema)(schema)
        valid = validator.is_valid(json.loads(reply.content))
        return f"200, {'valid' if valid else 'INVALID'}, {reply.finish_reason}"

    async with client.connect(args.url) as api:
        jobs = [outcome(api, group["schema"]) for group in groups[: args.limit]]
        counts = Counter([await job for job in tqdm(asyncio.as_completed(jobs), total=len(jobs))])
    for name, count in counts.most_common():
        print(f"{count:4} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--verbose", action="store_true", help="Name what is blocked.")
    parser.add_argument("--url")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--max-tokens", type=int, default=256)
    args = parser.parse_args()
    asyncio.run(generation(args) if args.url else offline(args))


if __name__ == "__main__":
    main()
