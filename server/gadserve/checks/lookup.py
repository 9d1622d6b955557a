"""`lookup`: the value is, right now, in a table that the operator configured."""

from collections.abc import Sequence
from typing import Any

from gadserve.checks.base import Check, CheckResult, Sources, name_of, shown, sibling
from gadserve.constraint.json.document import Value
from gadserve.errors import InvalidConstraint
from gadserve.tables import Row


class Lookup(Check):
    verifies = True

    def __init__(self, argument: Any) -> None:
        self._name = name_of(argument)

    async def prepare(self, sources: Sources) -> None:
        if (table := sources.tables.get(self._name)) is None:
            raise InvalidConstraint(
                f"The operator has configured no lookup named {self._name!r}. Ask for one."
            )
        for name in table.context:
            if isinstance(sources.named(name), list | dict):
                raise InvalidConstraint(f"context.{name} must be a scalar.", param="context")
        self.reads = table.fields

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        table = sources.tables[self._name]
        context = {name: sources.context[name] for name in table.context}
        rows = [
            Row(v.data, {name: sibling(v, name) for name in table.fields}, context) for v in values
        ]
        return [
            CheckResult(None if found else f"{shown(row.value)} is not in {self._name}.")
            for row, found in zip(rows, await table.contains(rows), strict=True)
        ]
