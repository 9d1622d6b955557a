"""What a check is, and what it may look at."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

import inflection

from gadserve.checks.shapes import Shape
from gadserve.config import Config
from gadserve.constraint.json.document import Value
from gadserve.constraint.json.schema import Schema
from gadserve.errors import InvalidConstraint
from gadserve.index.places import Indexed
from gadserve.index.store import Indexes
from gadserve.judging.base import Judge
from gadserve.tables import Table


@dataclass
class Sources:
    """The data of one request, and the operator's."""

    context: Mapping[str, Any] = field(default_factory=dict)
    messages: Mapping[str, list[str]] = field(default_factory=dict)  # The texts, by role.
    config: Config = field(default_factory=Config)
    tables: Mapping[str, Table] = field(default_factory=dict)
    salt: str = ""  # The request's `cache_salt`.
    judge: Judge | None = None  # That of `--gad-judge`.
    served_judge: Judge | None = None  # The served model, for want of it.
    indexes: Indexes = field(default_factory=Indexes)
    prepared: dict[object, Any] = field(default_factory=dict)  # For checks to keep their work in.

    def named(self, name: str) -> Any:
        if name not in self.context:
            raise InvalidConstraint(f"`context` has no {name!r}. Add it.", param="context")
        return self.context[name]


class CheckResult(NamedTuple):
    """What one check says of one value. The gate makes a `Violation` of one that fails."""

    message: str | None = None  # Why it fails. None is a pass.
    span: tuple[str | int, int, int] | None = None  # Where a quote stands.
    evidence: Sequence[Value] = ()  # The values that a repair could bend to make it pass.
    support: float | None = None  # A judge's score.
    warning: str | None = None


class Place(NamedTuple):
    """Where a check stands: what its value, that value's `holder` and the document can be."""

    value: Shape
    holder: Shape
    root: Shape

    def lacks(self, *kinds: str) -> str | None:
        """Say so if the value is never of these types."""
        if self.value.kinds.intersection(kinds):
            return None
        found = " or ".join(sorted(self.value.kinds))
        return f"it needs a {kinds[0]}, and the value's type is {found}"


class Check:
    """One `x-check` key. The constructor takes its argument, and raises ValueError if it is bad."""

    verifies: ClassVar[bool] = False  # The default of `enforce` is `verify`.
    steers: ClassVar[bool] = False  # `index` can put it in the mask.
    by: str | None = None  # The sibling that names the passage within that index.
    reads: frozenset[str] | None = frozenset()  # The siblings that it reads. None is all.
    reads_root = False
    schema: Schema  # The whole of that in which it stands. Its plan sets it.

    def __init__(self, argument: Any) -> None:
        raise NotImplementedError

    def flaw(self, place: Place) -> str | None:
        """Say why no document could pass it here, if that is certain."""
        return None

    async def prepare(self, sources: Sources) -> None:
        """Refuse a request that lacks what the check needs, before any token is spent."""

    async def index(self, sources: Sources) -> Indexed:
        """Return the index of the strings that pass."""
        raise NotImplementedError

    def find(self, value: Value, sources: Sources) -> CheckResult:
        raise NotImplementedError

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        """Judge values that are closed and not null. Override it to batch them or to wait."""
        return [self.find(value, sources) for value in values]


def holder(value: Value) -> Value:
    """Return the object that holds the field. For the root that is the root."""
    node = value.parent or value
    while node.parent and not isinstance(node.data, dict):
        node = node.parent
    return node


def field_name(value: Value) -> str:
    """Return the key of the value, or of the list that holds it, as words."""
    key = next((key for key in reversed(value.path) if isinstance(key, str)), "value")
    return inflection.underscore(key).replace("_", " ")


def sibling(value: Value, name: str) -> Any:
    child = holder(value).children.get(name)
    return child.data if child else None


def is_number(data: Any) -> bool:
    return isinstance(data, int | float | Decimal) and not isinstance(data, bool)


def scalars(values: Iterable[Any]) -> list[Any]:
    return [each for each in values if each is not None and type(each) not in (list, dict)]


def comparable(data: Any) -> Any:
    """Return a hashable form that is equal for equal JSON values: 1 is 1.0, but not true."""
    if isinstance(data, list):
        return ("array", *map(comparable, data))
    if isinstance(data, dict):
        return frozenset((key, comparable(value)) for key, value in data.items())
    if isinstance(data, bool):
        return ("boolean", data)
    return Decimal(str(data)) if isinstance(data, float) else data


def with_floats(data: Any) -> Any:
    """Return the value as libraries expect JSON: with floats for decimals."""
    if isinstance(data, list):
        return [with_floats(item) for item in data]
    if isinstance(data, dict):
        return {key: with_floats(value) for key, value in data.items()}
    return float(data) if isinstance(data, Decimal) else data


def shown(data: Any) -> str:
    text = (
        str(data)
        if isinstance(data, Decimal)
        else json.dumps(with_floats(data), ensure_ascii=False)
    )
    return text if len(text) <= 120 else text[:120] + "..."


def name_of(argument: Any) -> str:
    if not isinstance(argument, str) or not argument:
        raise ValueError("it takes a string")
    return argument
