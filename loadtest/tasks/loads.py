"""The traffic that the speed benchmark and the soak send."""

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path

from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks import banking77, bfcl, spider, xquad
from loadtest.tasks.case import Case, closed_object, response_format, schema_case

TRIAGE = closed_object(
    category={"enum": ["card", "transfer", "top_up", "account", "exchange_rate", "other"]},
    priority={"enum": ["low", "medium", "high", "urgent"]},
    customer_sentiment={"enum": ["positive", "neutral", "negative"]},
    requires_human_agent={"type": "boolean"},
    is_potential_fraud={"type": "boolean"},
)
TRIAGE_PROMPT = (
    "Triage this bank customer's message. Reply in JSON with category (card, transfer, top_up, "
    "account, exchange_rate or other), priority (low, medium, high or urgent), customer_sentiment "
    "(positive, neutral or negative), requires_human_agent and is_potential_fraud (true or false)."
    "\nMessage: {}"
)
TEXT_PROMPT = 'Answer this bank customer in about 60 words, as JSON with the field "reply".\n{}'
FRESH_PROMPT = (
    "Schema: {}\nRequest: {}\nReply with the request's parameters as JSON of that schema."
)
SQL_DATABASES = ("world_1", "car_1", "flight_2")  # An application has few, and asks them often.
HELD_OUT = 16  # Cases kept for warming up.


def repeated(root: Path, lap: int) -> list[Case]:
    return _about_messages(root, "triage", TRIAGE_PROMPT, 128, TRIAGE)


def text(root: Path, lap: int) -> list[Case]:
    return _about_messages(root, "reply", TEXT_PROMPT, 192, closed_object(reply={"type": "string"}))


def _about_messages(root: Path, name: str, prompt: str, tokens: int, schema: Json) -> list[Case]:
    return [
        schema_case(name, str(record["id"]), prompt.format(record["text"]), tokens, schema)
        for record in banking77.messages(root)
    ]


def plain(root: Path, lap: int) -> list[Case]:
    prompt = "Answer this bank customer.\n{}"
    return [
        Case(str(r["id"]), prompt.format(r["text"]), 64, {}, lambda _: {"valid": True})
        for r in banking77.messages(root)
    ]


def fresh(root: Path, lap: int) -> list[Case]:
    """No two cases share a schema. Later laps rename the keys, which no cache can see through."""
    suffix = f"_{lap}" if lap else ""
    found: dict[str, Case] = {}
    for record in shuffled(read("bfcl/simple.jsonl", root)):
        schema = bfcl.json_schema(record["tools"][0]["parameters"])
        schema["properties"] = {key + suffix: value for key, value in schema["properties"].items()}
        schema["required"] = [key + suffix for key in schema["required"]]
        shown = json.dumps(schema)
        prompt = FRESH_PROMPT.format(shown, bfcl.question(record))
        found.setdefault(shown, schema_case("fresh", record["id"], prompt, 128, schema))
    return list(found.values())


LOADS: dict[str, Callable[[Path, int], list[Case]]] = {
    "repeated": repeated,
    "fresh": fresh,
    "text": text,
    "citations": lambda root, lap: xquad.cases(root),
    "sql": lambda root, lap: spider.cases(root, SQL_DATABASES),
    "plain": plain,
}


def warm_up_cases(load: str, root: Path) -> list[Case]:
    return LOADS[load](root, 0)[:HELD_OUT]


def timed_cases(load: str, root: Path, total: int) -> list[Case]:
    """Return cases with distinct prompts: when the data runs out, a lap number goes in front."""
    found: list[Case] = []
    laps = count()
    while len(found) < total:
        lap = next(laps)
        cases = LOADS[load](root, lap)[HELD_OUT:]
        found += [replace(c, prompt=f"({lap}) {c.prompt}") for c in cases] if lap else cases
    return found[:total]


def slow_to_compile(tag: str) -> Json:
    """A legal request that costs the compiler much and the model next to nothing."""
    properties: dict[str, Json] = {
        f"{tag}_{n}": {"type": "string", "pattern": f"^[a-z ]{{{n % 7},{20 + n}}}{tag}$"}
        for n in range(24)
    }
    schema: Json = closed_object(**properties) | {"required": []}
    request = {"messages": [{"role": "user", "content": "Reply with {}"}], "max_tokens": 4}
    return request | response_format("slow", schema)
