"""Receipts of up to four items with no tax or discount, as printed or with a false total."""

import json
import re
from functools import partial
from pathlib import Path

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object, parse, response_format

ITEM = closed_object(name={"type": "string"}, price={"type": "integer"})
SCHEMA = closed_object(
    items={"type": "array", "items": ITEM, "minItems": 1},
    total={"type": "integer", "x-check": {"sum": "$.items[*].price"}},
)
_STATED = {"stated": {"of": "receipt"}}
STATED = closed_object(
    items=SCHEMA["properties"]["items"]
    | {
        "items": closed_object(
            name={"type": "string"}, price={"type": "integer", "x-check": _STATED}
        )
    },
    total={"type": "integer", "x-check": {"sum": "$.items[*].price"} | _STATED},
)
PROMPT = "Extract the items bought, each with its line price, and the total, as JSON.\n\n{}"
ALTERATION = 7_000


def cases(root: Path, *, altered: bool = False, stated: bool = False) -> list[Case]:
    shown, *records = filter(_is_simple, read("receipts/receipts.jsonl", root))
    answer = json.dumps({"items": shown["items"], "total": shown["total"]})
    example = (PROMPT.format(shown["text"]), answer)
    found = []
    for record in shuffled(records):
        text = alter(record["text"], record["total"]) if altered else record["text"]
        if not altered or text != record["text"]:
            constraint = response_format("receipt", STATED if stated else SCHEMA)
            constraint |= {"context": {"receipt": text}} if stated else {}
            score = partial(judge, record)
            found.append(Case(record["id"], PROMPT.format(text), 160, constraint, score, example))
    return found


def _is_simple(receipt: Json) -> bool:
    extras = any(receipt[name] for name in ("tax", "service", "discount"))
    return len(receipt["items"]) <= 4 and not extras


def alter(text: str, total: int) -> str:
    """Raise the total wherever a line calls it one, and leave the items as they are."""

    def raised(amount: re.Match[str]) -> str:
        if int(re.sub(r"\D", "", amount[0])) != total:
            return amount[0]
        return f"{total + ALTERATION:,}".replace(",", amount[1] or "")

    return "\n".join(
        re.sub(r"\d+(?:([.,])\d{3})*", raised, line) if "total" in line.lower() else line
        for line in text.split("\n")
    )


def judge(gold: Json, reply: Reply) -> Verdict:
    document = parse(reply.content, SCHEMA)
    if document is None:
        return {"valid": False}
    adds_up = sum(item["price"] for item in document["items"]) == document["total"]
    true_total = document["total"] == gold["total"]
    return {
        "valid": True,
        "adds_up": adds_up,
        "bad_sum": not adds_up,
        "true_total": true_total,
        "correct": true_total and _prices(document) == _prices(gold),
    }


def _prices(receipt: Json) -> list[int]:
    return sorted(item["price"] for item in receipt["items"])
