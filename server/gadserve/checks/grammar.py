"""The input of a custom tool fits its grammar, whether or not a mask could hold it to that."""

from collections.abc import Sequence
from typing import Any

from gadserve.checks.base import Check, Finding, Sources, shown
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.grammars import KEYWORD, StringGrammar
from gadserve.errors import InvalidConstraint


class InGrammar(Check):
    """The gateway compiles the grammar in the sandbox, and leaves its judge in `prepared`."""

    def __init__(self, argument: Any) -> None:
        self._grammar = StringGrammar.read(argument)

    async def prepare(self, sources: Sources) -> None:
        if self._grammar not in sources.prepared:
            raise InvalidConstraint(f"{KEYWORD} is for the input of a custom tool. Remove it.")

    async def run(self, values: Sequence[Value], sources: Sources) -> list[Finding]:
        fits = await sources.prepared[self._grammar]([str(value.data).encode() for value in values])
        return [
            Finding(None if fit else f"{shown(value.data)} does not fit the tool's grammar.")
            for value, fit in zip(values, fits, strict=True)
        ]
