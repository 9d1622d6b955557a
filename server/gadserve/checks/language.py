"""`language`: the string is a program of a built-in language."""

from collections.abc import Sequence
from typing import Any

from gadserve.checks.base import Check, CheckResult, Place, Sources
from gadserve.constraint.json.document import Value
from gadserve.languages import LanguageSpec, resolve


class Program(Check):
    def __init__(self, argument: Any) -> None:
        self.spec = LanguageSpec.model_validate(argument)

    def flaw(self, place: Place) -> str | None:
        return place.lacks("string")

    async def prepare(self, sources: Sources) -> None:
        sources.prepared[self] = await resolve(self.spec, sources.config)

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        results = []
        for value in values:
            if not isinstance(value.data, str):
                results.append(CheckResult("A program must be a string."))
                continue
            fault = await sources.prepared[self].check(value.data, final=True)
            results.append(CheckResult(fault and fault.message))
        return results
