"""`sum`: the number is the sum of others, in exact decimals."""

from decimal import Context, Decimal, localcontext
from typing import Any

from pydantic import BaseModel, Field

from gadserve.checks.amounts import number_in
from gadserve.checks.base import Check, CheckResult, Place, Sources, shown
from gadserve.checks.paths import Path
from gadserve.constraint.json.document import Value

_EXACT = Context(prec=2100, traps=[])  # Wider than any two numbers that the mask lets through.
_NUMERIC = ("number", "string")  # A string may spell a decimal.


class _Argument(BaseModel, extra="forbid"):
    sum: str
    minus: str | None = None
    tolerance: Decimal = Field(Decimal(0), ge=0)


class Sum(Check):
    def __init__(self, argument: Any) -> None:
        parsed = _Argument.model_validate(argument)
        self._paths = [Path(parsed.sum), *([Path(parsed.minus)] if parsed.minus else [])]
        self._tolerance = parsed.tolerance
        reads = [path.reads for path in self._paths]
        self.reads = None if None in reads else frozenset().union(*filter(None, reads))

    def flaw(self, place: Place) -> str | None:
        for path in self._paths:
            terms = path.shape(place.holder)
            if not (terms.kinds | terms.any_item().kinds).intersection(_NUMERIC):
                return f"the schema has no number at {path.source}"
        return place.lacks(*_NUMERIC)

    def find(self, value: Value, sources: Sources) -> CheckResult:
        terms = [
            (sign, term)
            for sign, path in zip((1, -1), self._paths, strict=False)
            for match in path.select(value)
            for term in (match.children.values() if isinstance(match.data, list) else [match])
            if term.data is not None and term is not value
        ]
        evidence = [value, *(term for _, term in terms)]
        numbers = {term: n for term in evidence if (n := number_in(term.data)) is not None}
        if strays := [term.data for term in evidence if term not in numbers]:
            return CheckResult(f"{shown(strays[0])} is not a number.")
        with localcontext(_EXACT):
            total = sum((sign * numbers[term] for sign, term in terms), Decimal(0))
            holds = abs(total - numbers[value]) <= self._tolerance
        fault = f"It is {shown(value.data)}, but the amounts add up to {shown(total)}."
        return CheckResult(None if holds else fault, evidence=evidence)
