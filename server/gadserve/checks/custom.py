"""The operator's own checks, found by the entry point group `gadserve.checks`."""

import asyncio
import inspect
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from pydantic import BaseModel, ValidationError

from gadserve.checks.base import Check, CheckResult, Sources
from gadserve.constraint.json.document import Value
from gadserve.errors import Unavailable, reason_of

_SECONDS = 10


@cache
def installed() -> dict[str, Any]:
    return {point.name: point.load() for point in entry_points(group="gadserve.checks")}


def explain(fault: Exception) -> str:
    if not isinstance(fault, ValidationError):
        return str(fault)
    parts = ((".".join(map(str, error["loc"])), reason_of(error)) for error in fault.errors()[:3])
    return "; ".join(f"{where}: {what}" if where else what for where, what in parts)


class Custom(Check):
    """A Pydantic model, or a function of (value, argument, context) that raises ValueError."""

    def __init__(self, target: Any, argument: Any) -> None:
        self._target, self._argument = target, argument

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        try:
            async with asyncio.timeout(_SECONDS):
                return [await self._judge(value.data, sources) for value in values]
        except TimeoutError:
            raise Unavailable(f"An operator's check did not answer within {_SECONDS} s.") from None

    async def _judge(self, data: Any, sources: Sources) -> CheckResult:
        target = self._target
        try:
            if inspect.isclass(target) and issubclass(target, BaseModel):
                await asyncio.to_thread(target.model_validate, data, context=sources.context)
            elif inspect.iscoroutinefunction(target):
                await target(data, self._argument, sources.context)
            else:
                await asyncio.to_thread(target, data, self._argument, sources.context)
        except ValueError as fault:
            return CheckResult(explain(fault))
        return CheckResult()
