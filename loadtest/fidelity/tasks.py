"""Finite languages with many prompts each. The first prompts teach, and the last are measured."""

import json
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks import banking77
from loadtest.tasks.case import closed_object


class Task(NamedTuple):
    prompts: list[str]
    constraint: Json  # As `structured_outputs`.
    strings: list[str]  # Its whole language.


def _about_messages(root: Path, template: str, constraint: Json, strings: list[str]) -> Task:
    return Task([template.format(r["text"]) for r in banking77.messages(root)], constraint, strings)


def banking(root: Path) -> Task:
    labels = read("banking77/labels.json", root)
    return _about_messages(root, banking77.PROMPT, {"choice": labels}, labels)


def banking_listed(root: Path) -> Task:
    labels = read("banking77/labels.json", root)
    template = f"Labels: {', '.join(labels)}\n{banking77.PROMPT}"
    return _about_messages(root, template, {"choice": labels}, labels)


def sentiment(root: Path) -> Task:
    """Prompt and grammar agree."""
    words = ["Positive", "Negative", "Neutral"]
    template = "Text: {}\nIs it Positive, Negative or Neutral? Reply with that one word."
    return _about_messages(root, template, {"choice": words}, words)


def numbers(root: Path) -> Task:
    prompts = [
        f"{r['question']}\nReply with the number only." for r in read("gsm8k/test.jsonl", root)
    ]
    return Task(
        shuffled(prompts),
        {"regex": "[1-9][0-9]?[05]?"},
        sorted(
            {a + b + c for a, b, c in product("123456789", ["", *"0123456789"], ["", "0", "5"])}
        ),
    )


def small_json(root: Path) -> Task:
    topics = ["card_lost", "card_fee", "transfer_late", "transfer_failed", "other"]
    schema = closed_object(topic={"enum": topics}, urgent={"type": "boolean"})
    documents = ({"topic": t, "urgent": u} for t, u in product(topics, (True, False)))
    strings = [json.dumps(document, separators=(",", ":")) for document in documents]
    template = 'Message: {}\nReply with compact JSON that has "topic" and "urgent".'
    return _about_messages(
        root, template, {"json": schema, "disable_any_whitespace": True}, strings
    )


def small_sql(root: Path) -> Task:
    parts = [
        ["SELECT "],
        ["name", "age", "COUNT(*)", "MAX(age)", "*"],
        [" FROM "],
        ["people", "pets", "cities"],
        ["", " WHERE age > 20", " ORDER BY name"],
        [";"],
    ]
    grammar = "root ::= " + " ".join(f"({' | '.join(map(json.dumps, part))})" for part in parts)
    questions = [record["question"] for record in shuffled(read("spider/dev.jsonl", root))]
    prompts = [f"{question}\nReply with one SQL query and nothing else." for question in questions]
    return Task(prompts, {"grammar": grammar}, ["".join(each) for each in product(*parts)])


def binary(root: Path) -> Task:
    (record,) = read("gad/binary.jsonl", root)
    strings = ["00000", *("1" + "".join(bits) for bits in product("01", repeat=4))]
    prompts = [f"Task {number}: {record['prompt']}" for number in range(300)]
    return Task(prompts, {"grammar": record["grammar"]}, strings)


TASKS: dict[str, Callable[[Path], Task]] = {
    task.__name__: task
    for task in (banking, banking_listed, sentiment, numbers, small_json, small_sql, binary)
}
