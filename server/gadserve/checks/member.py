"""`in`: the value is an item or a key of a named set."""

from collections.abc import Collection
from typing import Any

from gadserve.checks.base import Check, CheckResult, Sources, comparable, name_of, scalars, shown
from gadserve.constraint.json.document import Value
from gadserve.errors import InvalidConstraint
from gadserve.index.format import Source
from gadserve.index.places import Indexed


class In(Check):
    steers = True

    def __init__(self, argument: Any) -> None:
        self._name = name_of(argument)

    async def prepare(self, sources: Sources) -> None:
        if not isinstance(sources.named(self._name), list | dict):
            raise InvalidConstraint(
                f"context.{self._name} must be a list or an object.", param="context"
            )

    def items(self, sources: Sources) -> Collection[Any]:
        items: Collection[Any] = sources.named(self._name)
        return items

    def scalars(self, sources: Sources) -> list[Any]:
        if (key := ("scalars", self._name)) not in sources.prepared:
            sources.prepared[key] = scalars(self.items(sources))
        return sources.prepared[key]  # type: ignore[no-any-return]

    async def index(self, sources: Sources) -> Indexed:
        if (key := (In, self._name)) not in sources.prepared:
            source = Source(
                [item for item in self.items(sources) if type(item) is str], None, False
            )
            sources.prepared[key] = await sources.indexes.get(source, sources.salt)
        return sources.prepared[key]  # type: ignore[no-any-return]

    def find(self, value: Value, sources: Sources) -> CheckResult:
        items, data = sources.named(self._name), value.data
        if isinstance(items, dict):
            # Keys are strings in JSON, so an integer id matches its digits.
            found = type(data) in (str, int) and str(data) in items
        elif isinstance(data, str):
            found = data in items
        else:
            if (key := ("set", self._name)) not in sources.prepared:
                sources.prepared[key] = set(map(comparable, items))
            found = comparable(data) in sources.prepared[key]
        return CheckResult(None if found else f"{shown(data)} is not in {self._name}.")
