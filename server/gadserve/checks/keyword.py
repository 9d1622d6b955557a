"""A schema's own value keyword as a check, where `on_fail: report` took it out of the mask."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from gadserve.checks.base import Check, CheckResult, Sources, is_number
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.kinds import types_of
from gadserve.constraint.json.relax import VALUE_KEYWORDS
from gadserve.constraint.json.schema import Schema


class Keyword(Check):
    """Its argument is a schema that holds the one keyword."""

    def __init__(self, argument: dict[str, Any]) -> None:
        self._source = argument

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self._source)

    def find(self, value: Value, sources: Sources) -> CheckResult:
        if "type" in self._source and not is_number(value.data):
            return CheckResult()
        fault = self._schema.fault(self._schema.root, value.data)
        return CheckResult(fault and fault[1])


def keyword_checks(sub: dict[str, Any], draft: str) -> Iterator[tuple[str, Keyword]]:
    """Yield each keyword that relaxing takes from the subschema or widens, with its check."""
    for word in filter(sub.__contains__, VALUE_KEYWORDS):
        # In draft 4 an exclusive bound is a flag on the plain one.
        flag = "exclusive" + word.title()
        flags = {flag: sub[flag]} if isinstance(sub.get(flag), bool) else {}
        if not (word.startswith("exclusive") and isinstance(sub[word], bool)):
            yield word, Keyword({"$schema": draft, word: sub[word]} | flags)
    if types_of([sub]) & {"integer", "number"} == {"integer"}:
        yield "type", Keyword({"$schema": draft, "type": "integer"})
