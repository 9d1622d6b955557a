"""Count the records of a batch, by outcome and by the field that failed."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from gadserve_client import Refusal, Verification, doubts, refusal_of, verification_of

from gadserve.commands.answers import choices_of
from gadserve.commands.batch.records import Record
from gadserve.commands.terminal import table

_MOST_KEYS = 1_000  # Paths may hold keys that a model made up.
_ROWS = 20
_INDEX = re.compile(r"(?<=/)\d+(?=/|$)")

Finding = tuple[str, str]  # A path, and what happened to it.


class Summary:
    def __init__(self) -> None:
        self.outcomes, self.fields = Counter[str](), Counter[Finding]()
        self.errors = self.to_send_again = 0

    def add(self, record: Record) -> None:
        body = msgspec.json.decode(record.response.body) if record.response else None
        if record.error:
            self.errors += 1
            self.to_send_again += not record.is_final
            outcome, refusal = record.error["code"], refusal_of(body)
            findings = set(_refused(refusal) if refusal else ())
        else:
            choices = _verified_choices(body)
            outcome = "flagged" if any(map(doubts, choices)) else "ok"
            findings = {each for choice in choices for each in _flagged(verification_of(choice))}
        _count(self.outcomes, outcome, "other")
        for path, event in {(_INDEX.sub("*", path) or "/", event) for path, event in findings}:
            _count(self.fields, (path, event), ("other", event))

    def __str__(self) -> str:
        outcomes = [{"Outcome": name, "Records": n} for name, n in self.outcomes.most_common()]
        fields = [
            {"Field": path, "What happened": event, "Records": n}
            for (path, event), n in self.fields.most_common(_ROWS)
        ]
        return "\n\n".join(table(rows, widest=72) for rows in (outcomes, fields) if rows)


def _count(counter: Counter[Any], key: Any, overflow: Any) -> None:
    counter[key if key in counter or len(counter) < _MOST_KEYS else overflow] += 1


def _verified_choices(body: Any) -> list[Any]:
    return [choice for choice in choices_of(body) if choice.get("verification")]


def _refused(refusal: Refusal) -> Iterator[Finding]:
    for call in refusal.calls:
        yield from ((f"{call.name} {v.path}", f"refused: {v.check}") for v in call.violations)
    if not refusal.calls:
        yield from ((v.path, f"refused: {v.check}") for v in refusal.violations)


def _flagged(verification: Verification) -> Iterator[Finding]:
    yield from ((v.path, f"reported: {v.check}") for v in verification.violations)
    yield from ((v.path, f"dropped: {v.check}") for v in verification.dropped)
    yield from ((v.path, f"repaired: {v.check}") for v in verification.repairs)
    yield from ((path, "overruled") for path in verification.overruled)
    yield from ((path, "filled") for path in verification.filled)
