"""Typed helpers that write `x-check` into a Pydantic model's schema. They import nothing heavy.

class Citation(BaseModel):
    source: Annotated[str, In("passages")]
    quote: Annotated[str, Quote("passages", by="source")]
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal


class Check:
    """Any `x-check` keys, such as an operator's own check or `on_fail` and `enforce`."""

    def __init__(self, **keys: Any) -> None:
        self.keys = _given(**keys)

    def __get_pydantic_json_schema__(
        self, core_schema: Any, handler: Callable[[Any], dict[str, Any]]
    ) -> dict[str, Any]:
        schema = handler(core_schema)
        return {**schema, "x-check": {**schema.get("x-check", {}), **self.keys}}


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


class Quote(Check):
    def __init__(
        self, of: str, *, by: str | None = None, match: Literal["whitespace", "exact"] | None = None
    ) -> None:
        super().__init__(quote=_given(of=of, by=by, match=match))


class Stated(Check):
    def __init__(
        self,
        of: str,
        *,
        by: str | None = None,
        decimal: Literal[".", ","] | None = None,
        order: Literal["dmy", "mdy", "ymd"] | None = None,
    ) -> None:
        super().__init__(stated=_given(of=of, by=by, decimal=decimal, order=order))


class Supported(Check):
    def __init__(
        self, by: str, *, question: str | None = None, threshold: float | None = None
    ) -> None:
        super().__init__(supported=_given(by=by, question=question, threshold=threshold))


class In(Check):
    def __init__(self, name: str) -> None:
        super().__init__(**{"in": name})


class Lookup(Check):
    def __init__(self, name: str) -> None:
        super().__init__(lookup=name)


class Equals(Check):
    def __init__(self, path: str) -> None:
        super().__init__(equals=path)


class Sum(Check):
    def __init__(
        self, path: str, *, minus: str | None = None, tolerance: float | Decimal | None = None
    ) -> None:
        super().__init__(sum=path, minus=minus, tolerance=float(tolerance) if tolerance else None)


class Rule(Check):
    def __init__(self, expression: str) -> None:
        super().__init__(rule=expression)


class Language(Check):
    def __init__(
        self,
        name: Literal["sqlite", "postgresql", "python"],
        *,
        ddl: str | None = None,
        database: str | None = None,
    ) -> None:
        super().__init__(language=_given(name=name, ddl=ddl, database=database))


class OnFail(Check):
    def __init__(self, action: Literal["drop", "report"]) -> None:
        super().__init__(on_fail=action)


class Enforce(Check):
    def __init__(self, how: Literal["steer", "verify"]) -> None:
        super().__init__(enforce=how)
