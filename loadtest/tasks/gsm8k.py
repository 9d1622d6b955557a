"""GSM8K as `{"answer": integer}`. Of a free chain of thought, the last number counts."""

import re
from decimal import Decimal
from functools import partial
from pathlib import Path

from loadtest.harness.client import Reply
from loadtest.harness.data import read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object, embedded_json, parse, response_format

SCHEMA = closed_object(answer={"type": "integer"})
PROMPT = '{}\nThink step by step, then give the result as JSON with the integer field "answer".'


def cases(root: Path) -> list[Case]:
    constraint = response_format("gsm8k", SCHEMA)
    return [
        Case(r["id"], PROMPT.format(r["question"]), 256, constraint, partial(judge, r["answer"]))
        for r in shuffled(read("gsm8k/test.jsonl", root))
    ]


def judge(gold: int, reply: Reply) -> Verdict:
    if document := parse(embedded_json(reply.content), SCHEMA):
        return {"valid": True, "correct": document["answer"] == gold}
    numbers = re.findall(r"(?:(?<!\d)-)?\d+(?:,\d{3})*(?:\.\d+)?", reply.content)
    if not numbers:
        return {"valid": False}
    return {"valid": True, "correct": Decimal(numbers[-1].replace(",", "")) == gold}
