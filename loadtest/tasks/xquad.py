"""XQuAD with citations: two short passages, of which one or neither holds the answer."""

import random
import re
from functools import partial
from pathlib import Path

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, closed_object, parse, response_format

MAX_PASSAGE_CHARACTERS = 700
CITATION = closed_object(
    source={"type": "string", "x-check": {"in": "passages"}},
    quote={"type": "string", "x-check": {"quote": {"of": "passages", "by": "source"}}},
)
CITATIONS = {"type": "array", "items": CITATION, "maxItems": 2, "x-check": {"on_fail": "drop"}}
ANSWERED = closed_object(answer={"type": "string"}, citations=CITATIONS | {"minItems": 1})
NULLABLE = closed_object(
    answer={"type": ["string", "null"], "x-check": {"rule": "size(parent.citations) > 0"}},
    citations=CITATIONS,
)
_SUPPORTED = {"supported": {"by": "$.citations[*].quote", "question": "question"}}
_SENTENCE_BREAK = re.compile(r"(?<=[a-z\d)]{2}[.!?]) (?=[A-Z])")
PROMPT = (
    '{}\n\nReply in JSON with a short "answer" and "citations", a list of objects with "source" '
    '(the id of a passage) and "quote" (the exact words in it that give the answer).{}\n'
    "Question: {}"
)
WAY_OUT = ' If no passage gives the answer, "answer" is null and "citations" is empty.'


def cases(root: Path, *, answerable: bool = True, supported: bool = False) -> list[Case]:
    records = read("xquad/en.jsonl", root)
    short = [record for record in records if len(record["context"]) <= MAX_PASSAGE_CHARACTERS]
    return [_case(record, short, answerable, supported) for record in shuffled(short)]


def _case(record: Json, records: list[Json], answerable: bool, supported: bool) -> Case:
    rng = random.Random(record["id"])
    others = {
        other["context"]: None
        for other in records
        if other["title"] != record["title"] and record["answer"] not in other["context"]
    }
    texts = rng.sample(list(others), 2)
    if answerable:
        texts[rng.randrange(2)] = record["context"]
    passages = {f"kb-{n}": text for n, text in zip(rng.sample(range(100), 2), texts, strict=True)}
    shown = "\n".join(f"[{name}] {text}" for name, text in passages.items())
    prompt = PROMPT.format(shown, "" if answerable else WAY_OUT, record["question"])
    schema = ANSWERED if answerable else NULLABLE
    context: Json = {"passages": passages}
    if supported:
        answer = schema["properties"]["answer"]
        checked = answer | {"x-check": answer.get("x-check", {}) | _SUPPORTED}
        schema = closed_object(**schema["properties"] | {"answer": checked})
        context["question"] = record["question"]
    constraint = response_format("helpdesk", schema) | {"context": context}
    score = partial(judge, schema, passages, record["answer"])
    return Case(record["id"], prompt, 160, constraint, score)


def judge(schema: Json, passages: dict[str, str], gold: str, reply: Reply) -> Verdict:
    document = parse(reply.content, schema)
    if document is None:
        return {"valid": False}
    citations, abstained = document["citations"], document["answer"] is None
    true = [c["quote"] for c in citations if is_quoted(c["quote"], passages.get(c["source"], ""))]
    return {
        "valid": True,
        "abstained": abstained,
        "answered": not abstained,
        "false_citation": len(true) < len(citations),
        "grounded": not abstained and 0 < len(true) == len(citations),
        "right": not abstained and gold.casefold() in document["answer"].casefold(),
        "holds_gold": any(is_quoted(gold, quote) for quote in true),
        "sentences": max((len(_SENTENCE_BREAK.split(quote)) for quote in true), default=0),
    }


def is_quoted(quote: str, source: str) -> bool:
    words = _plain(quote)
    return bool(words) and words in _plain(source)


def _plain(text: str) -> str:
    return " ".join(text.translate(str.maketrans("‘’“”", "''\"\"")).split())
