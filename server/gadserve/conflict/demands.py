"""What a schema asks of the value at one path, as far as a mask could bend it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gadserve.checks.base import Check
from gadserve.checks.member import In
from gadserve.checks.plan import CheckPlan
from gadserve.checks.quote import Quote
from gadserve.checks.stated import Stated
from gadserve.constraint.json.schema import Sub, subschemas_at


@dataclass(frozen=True, slots=True)
class Demands:
    """`parts` are the subschemas that may apply, those of every alternative included."""

    plan: CheckPlan
    parts: list[dict[str, Any]]
    enforce: str | None = None
    droppable: bool = False  # The value lies in an array with `on_fail: drop`.

    @classmethod
    def at(cls, plan: CheckPlan, path: Iterable[str | int] = ()) -> Demands:
        demands = cls(plan, [])._of([plan.schema.root], droppable=False)
        for key in path:
            demands = demands.below(key)
        return demands

    def below(self, key: str | int) -> Demands:
        subs = [sub for part in self.parts for sub in subschemas_at(part, key)]
        return self._of(subs, self.droppable or any(map(self.plan.dropping, self.parts)))

    @property
    def narrows(self) -> bool:
        """Whether the mask holds this value, or one within it, to more than its type."""
        return any(id(part) in self.plan.narrowing for part in self.parts)

    @property
    def refuses(self) -> bool:
        """Whether a conflict is an error, and not a value that comes back as `overruled`."""
        return self.enforce == "verify" if self.enforce else self.plan.tool

    @property
    def quote(self) -> Quote | None:
        return next((check for check in self._steered() if isinstance(check, Quote)), None)

    @property
    def member(self) -> In | None:
        return next((check for check in self._steered() if isinstance(check, In)), None)

    @property
    def stated(self) -> Stated | None:
        return next((check for check in self._steered() if isinstance(check, Stated)), None)

    @property
    def options(self) -> list[Any]:
        """The values that `enum` and `const` list."""
        return [
            option
            for part in self.parts
            for option in ([part["const"]] if "const" in part else part.get("enum", ()))
        ]

    def values(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def _steered(self) -> list[Check]:
        plan = self.plan
        return [
            check
            for part in self.parts
            if id(part) in plan.attached
            for name, check in plan.attached[id(part)].checks.items()
            if (id(part), name) in plan.steered
        ]

    def _of(self, subs: list[Sub], droppable: bool) -> Demands:
        plan = self.plan
        parts = plan.schema.in_place(subs)
        if conditional := [part[key] for part in parts for key in ("then", "else") if key in part]:
            parts = plan.schema.in_place([*subs, *conditional])
        said = {plan.attached[id(p)].policy.enforce for p in parts if id(p) in plan.attached}
        enforce = next((each for each in ("verify", "steer") if each in said), self.enforce)
        return Demands(plan, parts, enforce, droppable)
