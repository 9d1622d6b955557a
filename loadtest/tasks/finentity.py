"""FinEntity: an answer is correct if its set of (entity, sentiment) pairs is the labelled one."""

from functools import partial
from pathlib import Path
from typing import Any

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object, embedded_json, parse, response_format

ENTITY = closed_object(
    entity={"type": "string", "x-check": {"quote": {"of": "news"}}},
    label={"enum": ["Positive", "Negative", "Neutral"]},
)
SCHEMA = closed_object(entities={"type": "array", "items": ENTITY, "x-check": {"on_fail": "drop"}})
PROMPT = (
    "List the companies and assets named in the news, each with the sentiment towards it: "
    "Positive, Negative or Neutral. Reply in JSON.\nNews: {}"
)
EXAMPLE = (
    PROMPT.format("Acme shares rose 4% while Globex fell after a profit warning."),
    '{"entities": [{"entity": "Acme", "label": "Positive"}, '
    '{"entity": "Globex", "label": "Negative"}]}',
)


def cases(root: Path) -> list[Case]:
    return [
        Case(
            str(record["id"]),
            PROMPT.format(record["text"]),
            128,
            response_format("finentity", SCHEMA) | {"context": {"news": record["text"]}},
            partial(judge, record["entities"]),
            EXAMPLE,
            partial(is_right, record["entities"]),
        )
        for record in shuffled(read("finentity/sentiment.jsonl", root))
    ]


def judge(gold: list[Json], reply: Reply) -> Verdict:
    document = parse(embedded_json(reply.content), SCHEMA)
    if document is None:
        return {"valid": False}
    found, wanted = _pairs(document["entities"]), _pairs(gold)
    recall = len(dict(found).keys() & dict(wanted).keys()) / len(dict(wanted))
    return {"valid": True, "correct": found == wanted, "recall": recall, "empty": not found}


def is_right(gold: list[Json], reply: Reply, document: Json, path: tuple[Any, ...]) -> bool:
    """A label is right only beside a right entity."""
    (pair,), wanted = _pairs([document["entities"][path[1]]]), _pairs(gold)
    return pair in wanted if path[2] == "label" else pair[0] in dict(wanted)


def _pairs(entities: list[Json]) -> set[tuple[str, str]]:
    return {(item["entity"].strip().casefold(), item["label"]) for item in entities}
