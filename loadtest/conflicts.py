"""Is a value that breaks its constraint ever bent in silence, or one that fits ever refused?

    python -m loadtest.conflicts --url http://localhost:8000

Generated requests go out at temperature 0, as a tool call and as a response format. For the
`breaking` ones, the model also writes the value with no constraint, after the same tokens.

    Conflicts    the value that the model writes unconstrained breaks the constraint
    Swapped      a value came back unflagged, and it is not the one written unconstrained
    Flagged      a 422 for a tool, `overruled` for a response format
    Extra tokens those generated beyond the answers' own, as a share of them
"""

import argparse
import asyncio
import json
import re
from typing import Any

import jsonschema_rs

from loadtest.harness import options
from loadtest.harness.client import Client, Reply, connect, in_parallel
from loadtest.harness.data import Json
from loadtest.harness.results import Store, grouped, table
from loadtest.harness.trials import count
from loadtest.tasks.case import closed_object, response_format
from loadtest.tasks.conflicts import Request, requests

FORMS, SETS = ("tool", "format"), ("breaking", "fitting")


async def _body(client: Client, form: str, request: Request) -> Json:
    schema = closed_object(**{request.field: request.schema})
    messages = [{"role": "user", "content": request.prompt}]
    if form == "format":
        told = f'Reply in JSON with the key "{request.field}"{_listed(request)}.'
        return {"messages": [_system(told), *messages], **response_format("out", schema)}
    function = {"name": request.tool, "parameters": schema}
    body = {"messages": messages, "tools": [{"type": "function", "function": function}]}
    bare = await _prompt_tokens(client, body | {"messages": [_system("")]})
    if request.tool not in await _text(client, bare):  # The chat template does not show tools.
        told = f"Call {request.tool} with the argument {request.field}{_listed(request)}."
        messages.insert(0, _system(told))
    return body | {"tool_choice": {"type": "function", "function": {"name": request.tool}}}


def _listed(request: Request) -> str:
    return f", one of: {', '.join(names)}" if (names := request.schema.get("enum")) else ""


def _system(text: str) -> Json:
    return {"role": "system", "content": text}


async def _prompt_tokens(client: Client, body: Json) -> list[int]:
    shown = {name: body[name] for name in ("messages", "tools") if name in body}
    return list((await client.http.post("/tokenize", json=shown)).json()["tokens"])


async def _text(client: Client, tokens: list[int]) -> str:
    return str((await client.http.post("/detokenize", json={"tokens": tokens})).json()["prompt"])


async def _lead(client: Client, request: Request, reply: Reply) -> list[int]:
    """Return the answer's tokens before the value. A 422 has only text, which is encoded anew."""
    keys = re.compile(rf'.*"{request.field}"\s*:', re.S)
    if reply.error:
        found = keys.match(reply.error["candidate"])
        lead = {"prompt": found[0] if found else "", "add_special_tokens": False}
        return list((await client.http.post("/tokenize", json=lead)).json()["tokens"])
    tokens = reply.token_ids
    for length in range(len(tokens)):
        if keys.match(await _text(client, tokens[:length])):
            return tokens[:length]
    return tokens


async def _unconstrained(client: Client, body: Json, request: Request, reply: Reply) -> Any:
    """Return the value that plain decoding writes after the same prompt and keys."""
    lead = await _lead(client, request, reply)
    prompt = await _prompt_tokens(client, body) + lead
    plain = {"prompt": prompt, "temperature": 0, "max_tokens": 14, "stop": ["}", "\n"]}
    rest = (await client.http.post("/v1/completions", json=plain)).json()["choices"][0]["text"]
    text = ((await _text(client, lead)).rpartition(":")[2] + rest).strip()
    try:
        return json.JSONDecoder().raw_decode(text)[0]
    except ValueError:
        return text


def _breaks(value: Any, schema: Json) -> bool:
    rule = re.fullmatch(r"self <= (\d+)", schema.get("x-check", {}).get("rule", ""))
    schema = schema | ({"maximum": int(rule[1])} if rule else {})
    return not jsonschema_rs.is_valid(schema, value, validate_formats=True)


async def trial(client: Client, form: str, which: str, request: Request) -> Json:
    body = await _body(client, form, request)
    reply = await client.chat(body | {"temperature": 0, "max_tokens": 64, "return_token_ids": True})
    answer = reply.tool_calls[0]["arguments"] if reply.tool_calls else reply.content
    value = json.loads(answer)[request.field] if reply.ok else None
    facts = {
        "flagged": not reply.ok or bool(reply.verification["overruled"]),
        "right": reply.ok and value == request.right,
        "value": value,
        "output": reply.error or reply.verification,
        "own": reply.completion_tokens,
        "extra": reply.model_tokens - reply.completion_tokens if reply.ok else 0,
    }
    if which == "breaking":
        free = await _unconstrained(client, body, request, reply)
        swapped = not facts["flagged"] and str(value).lower() != str(free).lower()
        facts |= {"free": free, "conflict": _breaks(free, request.schema), "swapped": swapped}
    return facts


async def measure(args: argparse.Namespace, store: Store) -> None:
    async with connect(args.url, options.api_key()) as client:

        async def run(job: tuple[Json, Request]) -> None:
            key, request = job
            store.add(key | await trial(client, key["form"], key["set"], request))

        jobs = [
            ({"model": client.model, "form": form, "set": which, "prompt": request.prompt}, request)
            for form in args.forms
            for which in args.sets
            for request in sorted(requests(args.limit, which == "fitting", args.seed), key=str)
        ]
        due = [job for job in jobs if args.redo or job[0] not in store]
        await in_parallel(run, due, args.concurrency, "conflicts")


def summary(records: list[Json]) -> Json:
    conflicts = [record for record in records if record.get("conflict")]
    own = sum(record["own"] for record in records)
    return {
        "Requests": len(records),
        "Flagged": count(records, "flagged"),
        "Conflicts": len(conflicts) or None,
        "Of those, flagged": count(conflicts, "flagged") if conflicts else None,
        "Swapped": count(records, "swapped") if conflicts else None,
        "Right": count(records, "right") or None,
        "Extra tokens": f"{sum(record['extra'] for record in records) / max(own, 1):.1%}",
    }


def main() -> None:
    parser = options.command("conflicts", __doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="a running gadserve")
    options.add_selection(parser, "--forms", FORMS)
    options.add_selection(parser, "--sets", SETS)
    parser.add_argument("--limit", type=options.positive, default=100, help="requests in each set")
    parser.add_argument("--seed", type=int, default=0, help="picks the requests")
    parser.add_argument("--concurrency", type=options.positive, default=16, help="in flight")
    args = parser.parse_args()
    store = Store(args.out, key=("model", "form", "set", "prompt"))
    try:
        if not args.report:
            asyncio.run(measure(args, store))
    finally:
        groups = grouped(store.records, "model", "form", "set").items()
        print(
            table([{"Model": m, "Form": f, "Set": s} | summary(each) for (m, f, s), each in groups])
        )


if __name__ == "__main__":
    main()
