"""`equals`: the value is the one at a path."""

from typing import Any

from gadserve.checks.amounts import Amounts, number_in
from gadserve.checks.base import Check, CheckResult, Place, Sources, comparable, shown
from gadserve.checks.paths import Path
from gadserve.constraint.json.document import Value


class Equals(Check):
    def __init__(self, argument: Any) -> None:
        self._path = Path(argument)
        self.reads = self._path.reads

    def flaw(self, place: Place) -> str | None:
        if not (kinds := self._path.shape(place.holder).kinds - {"null"}):
            return f"the schema has nothing at {self._path.source}"
        if not kinds & place.value.kinds:
            return f"the value at {self._path.source} has another type"
        return None

    def find(self, value: Value, sources: Sources) -> CheckResult:
        others, source = self._path.select(value), self._path.source
        if not others:
            return CheckResult(f"Nothing stands at {source}.")
        amounts = Amounts(self.schema)

        def meaning(node: Value) -> Any:
            return number_in(node.data) if node in amounts else comparable(node.data)

        own = {comparable(value.data), meaning(value)}
        unequal = [o.data for o in others if own.isdisjoint((comparable(o.data), meaning(o)))]
        fault = (
            f"{shown(value.data)} differs from {shown(unequal[0])} at {source}."
            if unequal
            else None
        )
        return CheckResult(fault, evidence=[value, *others])
