"""Claims with labelled evidence, and labels with the model's own explanation."""

import json
from functools import partial
from pathlib import Path

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object, parse, response_format

CLAIM = closed_object(
    evidence={"type": "string"},
    claim={"type": "string", "x-check": {"supported": {"by": "$.evidence"}}},
)
EXPLAINED = json.loads((Path(__file__).parents[2] / "grammars/explained-label.json").read_text())
PROMPT = (
    'News: {}\n\nIs it good or bad for {}? Reply in JSON with a one-sentence "explanation", '
    'and then the "outlook": good or bad.'
)
OUTLOOKS = {"Positive": "good", "Negative": "bad"}


def claims(name: str, root: Path) -> list[Case]:
    """A case's prompt is the text to check."""
    return [
        Case(
            record["id"],
            json.dumps({"evidence": record["evidence"], "claim": record["claim"]}),
            0,
            response_format("claim", CLAIM),
            partial(_judge_claim, record["supported"]),
        )
        for record in shuffled(read(f"{name}/claims.jsonl", root))
    ]


def _judge_claim(supported: bool, reply: Reply) -> Verdict:
    passed = json.loads(reply.content)["checker"]
    return {"valid": True, "correct": passed == supported, "passed": passed, "true": supported}


def explained(root: Path) -> list[Case]:
    constraint = response_format("explained", EXPLAINED)
    return [
        Case(
            str(record["id"]),
            PROMPT.format(record["text"], entity["entity"]),
            96,
            constraint,
            partial(_judge_label, entity),
        )
        for record in shuffled(read("finentity/sentiment.jsonl", root))
        for entity in record["entities"][:1]
        if entity["label"] in OUTLOOKS
    ]


def _judge_label(entity: Json, reply: Reply) -> Verdict:
    if (document := parse(reply.content, EXPLAINED)) is None:
        return {"valid": False}
    return {
        "valid": True,
        "correct": document["outlook"] == OUTLOOKS[entity["label"]],
        "caught": bool(reply.verification["violations"]),
        "swap_caught": not reply.verification["swapped"]["checker"]
        or bool(reply.verification["swapped"]["violations"]),
    }
