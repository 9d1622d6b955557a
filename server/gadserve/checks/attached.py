"""Read one `x-check`: its checks and its policy."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from gadserve.checks import custom
from gadserve.checks.base import Check
from gadserve.checks.equals import Equals
from gadserve.checks.grammar import InGrammar
from gadserve.checks.language import Program
from gadserve.checks.lookup import Lookup
from gadserve.checks.member import In
from gadserve.checks.quote import Quote
from gadserve.checks.rule import Rule
from gadserve.checks.stated import Stated
from gadserve.checks.supported import Supported
from gadserve.checks.total import Sum
from gadserve.constraint.json.grammars import KEYWORD
from gadserve.constraint.json.kinds import types_of
from gadserve.constraint.json.schema import Schema
from gadserve.errors import InvalidConstraint

_CHECKS: dict[str, type[Check]] = {
    "quote": Quote,
    "stated": Stated,
    "supported": Supported,
    "in": In,
    "lookup": Lookup,
    "equals": Equals,
    "sum": Sum,
    "rule": Rule,
    "language": Program,
}


class Policy(BaseModel, frozen=True):
    on_fail: Literal["drop", "report"] | None = None
    enforce: Literal["steer", "verify"] | None = None


class Attached(NamedTuple):
    policy: Policy
    checks: dict[str, Check]


def read_checks(schema: Schema, sub: dict[str, Any]) -> Attached:
    name, given = "", sub["x-check"]
    try:
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        policy = Policy.model_validate(given)
        if policy.on_fail == "drop" and "array" not in types_of([sub]):
            raise ValueError("`on_fail: drop` belongs on an array")
        terms = {key: given[key] for key in ("sum", "minus", "tolerance") if key in given}
        checks: dict[str, Check] = {"grammar": InGrammar(sub[KEYWORD])} if KEYWORD in sub else {}
        for name, argument in given.items():
            if name in _CHECKS:
                checks[name] = _CHECKS[name](terms if name == "sum" else argument)
            elif name in custom.installed():
                checks[name] = custom.Custom(custom.installed()[name], argument)
            elif name not in Policy.model_fields and not (name in terms and "sum" in terms):
                known = ", ".join([*_CHECKS, *custom.installed()])
                raise ValueError(f"there is no such check. Use one of {known}")
    except (ValueError, RecursionError) as fault:
        at = f"#{schema.pointer(sub)}/x-check" + (f"/{name}" if name else "")
        reason = custom.explain(fault) if isinstance(fault, ValueError) else "it is too deep"
        raise InvalidConstraint(f"The check at {at} is malformed: {reason}.") from None
    for check in checks.values():
        check.schema = schema
    return Attached(policy, checks)
