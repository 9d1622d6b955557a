"""The soak's mix of short requests, sound and bad."""

import random
import re
from dataclasses import replace
from pathlib import Path

from loadtest.harness.data import Json
from loadtest.tasks import banking77, bfcl, loads, xquad
from loadtest.tasks.case import Case, closed_object, response_format, schema_case

REFERENCE = r"[A-Z]{2}-[0-9]{4}"
BAD: list[Json] = [
    response_format("bad", {"type": "text"}),
    response_format("bad", {"type": "integer", "minimum": 2, "maximum": 1}),
    response_format("bad", {"$ref": "#/$defs/missing"}),
    response_format("bad", closed_object(a={"type": "string", "x-check": {"no_such_check": 1}})),
    response_format("bad", closed_object(a={"type": "string", "x-check": {"in": "missing"}})),
    response_format("bad", loads.TRIAGE) | {"max_tokens": 2},
    response_format("bad", loads.TRIAGE) | {"alignment": {"mode": "no_such_mode"}},
    response_format("bad", loads.TRIAGE) | {"retries": 10**9},
    {"structured_outputs": {"regex": "(unclosed"}},
    {"structured_outputs": {"grammar": "root ::= missing"}},
    {"structured_outputs": {"choice": []}},
    {"language": {"name": "no_such_language"}},
    {"messages": "not a list"},
]


class Traffic:
    def __init__(self, root: Path, rng: random.Random) -> None:
        self._rng = rng
        plain = [replace(case, max_tokens=16) for case in loads.plain(root, 0)]
        self._pools = {
            "repeated": loads.repeated(root, 0),
            "new schema": plain,
            "choice": banking77.cases(root),
            "regex": [_with_pattern(case) for case in plain],
            "citations": _shortest(xquad.cases(root)),
            "tools": _shortest(bfcl.cases(root)),
            "plain": plain,
        }

    def sound(self) -> tuple[str, Case]:
        kind = self._rng.choice(list(self._pools))
        case = self._rng.choice(self._pools[kind])
        return kind, self._with_new_schema(case) if kind == "new schema" else case

    def bad(self) -> Json:
        """A request that must be answered with a 400."""
        return {"messages": [{"role": "user", "content": "Hello."}]} | self._rng.choice(BAD)

    def _with_new_schema(self, case: Case) -> Case:
        n = self._rng.randrange(10**9)
        fields: dict[str, Json] = {
            f"score_{n}": {"type": "integer", "minimum": 0, "maximum": 1 + n % 100},
            "topic": {"type": "string", "maxLength": 5 + n % 20},
        }
        return schema_case(f"new_{n}", case.id, case.prompt, 48, closed_object(**fields))


def _with_pattern(case: Case) -> Case:
    return replace(
        case,
        constraint={"structured_outputs": {"regex": REFERENCE}},
        judge=lambda reply: {"valid": bool(re.fullmatch(REFERENCE, reply.content))},
    )


def _shortest(cases: list[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: len(case.prompt))[:40]
