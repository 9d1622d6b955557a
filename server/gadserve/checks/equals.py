"""`equals`: the value is the one at a path."""

from typing import Any

from gadserve.checks.base import Check, Finding, Sources, comparable, shown
from gadserve.checks.paths import Path
from gadserve.constraint.json.document import Value


class Equals(Check):
    def __init__(self, argument: Any) -> None:
        self._path = Path(argument)
        self.reads = self._path.reads

    def find(self, value: Value, sources: Sources) -> Finding:
        others, source = self._path.select(value), self._path.source
        if not others:
            return Finding(f"Nothing stands at {source}.")
        unequal = [
            other.data for other in others if comparable(other.data) != comparable(value.data)
        ]
        fault = (
            f"{shown(value.data)} differs from {shown(unequal[0])} at {source}."
            if unequal
            else None
        )
        return Finding(fault, evidence=[value, *others])
