"""SROIE: the date and the total of a scanned receipt."""

from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object, parse, response_format

STATED = {"x-check": {"stated": {"of": "receipt"}}}
SCHEMA = closed_object(
    date={"type": ["string", "null"], "format": "date"} | STATED,
    total={"type": ["number", "null"]} | STATED,
)
PROMPT = '{}\n\nReply in JSON with the receipt\'s "date" (YYYY-MM-DD) and its "total".'


def cases(root: Path) -> list[Case]:
    return [
        Case(
            record["id"],
            PROMPT.format(record["text"]),
            48,
            response_format("sroie", SCHEMA) | {"context": {"receipt": record["text"]}},
            partial(judge, record),
            is_right=partial(is_right, record),
        )
        for record in shuffled(read("sroie/receipts.jsonl", root))
    ]


def is_right(gold: Json, reply: Reply, document: Json, path: tuple[Any, ...]) -> bool:
    value = document[path[0]]
    return bool(
        value == gold["date"]
        if path == ("date",)
        else Decimal(str(value)) == Decimal(gold["total"])
    )


def judge(gold: Json, reply: Reply) -> Verdict:
    if (document := parse(reply.content, SCHEMA)) is None:
        return {"valid": False}
    given = [name for name, value in document.items() if value is not None]
    right = sum(is_right(gold, reply, document, (name,)) for name in given)
    return {"valid": True, "correct": right == 2, "right": right, "wrong": len(given) - right}
