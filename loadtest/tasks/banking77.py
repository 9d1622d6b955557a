"""Banking77 with labels that the prompt does not show, where masking is worst."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object

PROMPT = "Classify the intent of this bank customer. Reply with one snake_case label.\nMessage: {}"


def messages(root: Path) -> list[Json]:
    return shuffled(read("banking77/test.jsonl", root))


def cases(root: Path) -> list[Case]:
    labels = read("banking77/labels.json", root)
    choice = {"structured_outputs": {"choice": labels}}
    known = frozenset(map(_normal, labels))
    return [
        Case(str(r["id"]), PROMPT.format(r["text"]), 24, choice, partial(judge, known, r["label"]))
        for r in messages(root)
    ]


def tool_cases(root: Path) -> list[Case]:
    """The labels are a tool's enum. They are shown only where the chat template renders tools."""
    labels = read("banking77/labels.json", root)
    function = {"name": "classify", "parameters": closed_object(intent={"enum": labels})}
    tools = {
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "classify"}},
    }
    return [replace(case, max_tokens=64, constraint=tools) for case in cases(root)]


def judge(known: frozenset[str], gold: str, reply: Reply) -> Verdict:
    calls = reply.tool_calls
    label = _normal(json.loads(calls[0]["arguments"])["intent"] if calls else reply.content)
    return {"valid": label in known, "correct": label == _normal(gold)}


def _normal(label: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", label.lower()))
