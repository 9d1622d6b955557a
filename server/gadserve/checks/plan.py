"""The checks of one schema, read once and shared by its requests."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from gadserve.checks.attached import read_checks
from gadserve.checks.base import Check, Sources
from gadserve.checks.feasibility import refuse_hopeless
from gadserve.checks.keyword import keyword_checks
from gadserve.checks.member import In
from gadserve.checks.stated import Stated
from gadserve.checks.supported import Supported
from gadserve.constraint.json.kinds import types_of
from gadserve.constraint.json.looseness import Loose, assertions
from gadserve.constraint.json.lower import site
from gadserve.constraint.json.relax import VALUE_KEYWORDS, enforced, reports
from gadserve.constraint.json.schema import IN_PLACE, Schema, Sub, pointer
from gadserve.constraint.json.sorting import Sorted, sort_keywords
from gadserve.errors import InvalidConstraint

# Under these a subschema is tried, not applied, so a check there would have no clear meaning.
_UNFOLLOWED = (
    "not",
    "if",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
)
_SAME_HOLDER = (*IN_PLACE, "$ref", "items", "prefixItems", "additionalItems")


class CheckPlan:
    """`tool` says that the schema is that of a tool's arguments.

    It trusts no mask until `under` hands it a lowering's report.
    """

    def __init__(self, source: Sub, tool: bool) -> None:
        self.schema, self.tool = Schema(source), tool
        subs = self.schema.subschemas
        self._parents: dict[int, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
        for sub in subs:
            for keyword, child in self.schema.children(sub):
                self._parents[id(child)].append((keyword, sub))
        self._checked = [sub for sub in subs if "x-check" in sub]
        self.attached = {id(sub): read_checks(self.schema, sub) for sub in self._checked}
        self._refuse_unfollowed()
        self.refuse_hopeless(closed=False)
        self.enforced = enforced(self.schema)
        reported = self.schema.reachable(filter(reports, self._checked))
        # What `report` takes out of the mask. A shared subschema is still enforced elsewhere.
        self.keywords = {
            id(sub): dict(keyword_checks(sub, self.schema.draft))
            for sub in reported
            if not self.schema.overridden(sub)
        }
        self._watched = [*self._checked, *(sub for sub in reported if self.keywords.get(id(sub)))]
        self._sort(None)
        self.drops = any(map(self.dropping, self._checked))
        self.reads_root = any(check.reads_root for _, _, check in self.checks())
        claims = (sub for sub, _, check in self.checks() if isinstance(check, Supported))
        # The objects that hold a claim, whose citations may be repaired until they close.
        self.citing = {
            id(parent)
            for key in self._above(claims, _SAME_HOLDER)
            for keyword, parent in self._parents.get(key, ())
            if keyword not in _SAME_HOLDER
        }
        self.steered = self._steered()
        self.narrowing = self._above(filter(self._narrows, subs))
        self._reads: dict[int, frozenset[str] | None] | None = None

    def under(self, loose: Loose) -> "CheckPlan":
        """Return the plan for documents from a mask that left only these keywords loose."""
        plan = copy.copy(self)
        plan._sort(set(loose))
        return plan

    def refuse_hopeless(self, closed: bool) -> None:
        """`closed` says that the mask writes no undeclared keys."""
        if any(self.checks()):
            refuse_hopeless(self.schema, self.checks(), self._above(self._checked), closed)

    def checks(self) -> Iterator[tuple[dict[str, Any], str, Check]]:
        for sub in self._checked:
            yield from ((sub, *named) for named in self.attached[id(sub)].checks.items())

    @cached_property
    def declared(self) -> set[str]:
        """The names of all its properties, as steps of a JSON Pointer."""
        subs = self.schema.subschemas
        return {pointer([name])[1:] for sub in subs for name in sub.get("properties", ())}

    @property
    def early(self) -> bool:
        """Whether a value may fail before the document ends, though the mask let it through."""
        return bool(self.loose) or any((id(s), n) not in self.steered for s, n, _ in self.checks())

    def fault(self, sub: Sub, data: Any, report: bool) -> tuple[list[str | int], str] | None:
        """Return where and how a value breaks what is enforced of a subschema, if it does."""
        return self.enforced.fault(self.enforced.counterpart(sub, report), data)

    def fitting(self, options: list[Sub], data: Any, report: bool) -> list[Sub]:
        """Return the alternatives that a value fits, or else those it fits but for a report."""
        whole = [option for option in options if self.schema.accepts(option, data)]
        enforced = self.enforced
        return whole or [
            option
            for option in options
            if enforced.accepts(enforced.counterpart(option, report), data)
        ]

    def dropping(self, sub: Sub) -> bool:
        return id(sub) in self.attached and self.attached[id(sub)].policy.on_fail == "drop"

    def verifies(self, check: Check, enforce: str | None) -> bool:
        default = check.verifies or (self.tool and isinstance(check, In))
        return enforce == "verify" if enforce else default

    async def prepare(self, sources: Sources) -> None:
        for sub, name, check in self.checks():
            try:
                await check.prepare(sources)
            except InvalidConstraint as fault:
                at = f"#{self.schema.pointer(sub)}/x-check/{name}"
                raise InvalidConstraint(f"The check at {at}: {fault}", param=fault.param) from None

    def steering(self, document: int) -> dict[str, Check]:
        """Return the checks that go in the mask, by their sites in the grammar."""
        return {
            site(document, self.schema, sub): check
            for sub, name, check in self.checks()
            if (id(sub), name) in self.steered and check.steers
        }

    def stating(self, document: int) -> dict[str, Stated]:
        """Return the checks whose values are written into the grammar, by their sites."""
        return {
            site(document, self.schema, sub): check
            for sub, name, check in self.checks()
            if (id(sub), name) in self.steered and isinstance(check, Stated)
        }

    def sorting(self) -> list[Sorted]:
        reported = {(key, word) for key, checks in self.keywords.items() for word in checks}
        return list(sort_keywords(self.schema, self._unheld | reported, self.steered))

    def reads(self, sub: Sub) -> frozenset[str] | None:
        """Return the siblings that the checks of a property may read. None is all of them."""
        if self._reads is None:  # Not before `prepare`, which tells a lookup what it reads.
            self._reads = {}
            for checked, _, check in self.checks():
                for key in self._above([checked], _SAME_HOLDER):
                    known = self._reads.get(key, frozenset())
                    self._reads[key] = None if None in (known, check.reads) else known | check.reads  # type: ignore[operator]
        return self._reads.get(id(sub), frozenset())

    def _narrows(self, sub: dict[str, Any]) -> bool:
        """Whether the mask may hold a value to more than its JSON type."""
        whole_numbers = types_of([sub]) & {"integer", "number"} == {"integer"}
        checked = id(sub) in self.attached and any(
            (id(sub), name) in self.steered for name in self.attached[id(sub)].checks
        )
        return whole_numbers or checked or not sub.keys().isdisjoint(VALUE_KEYWORDS)

    def _sort(self, report: set[tuple[str, str]] | None) -> None:
        schema = self.schema
        self._unheld = {
            (id(sub), word)
            for sub in schema.subschemas
            for word in assertions(schema, sub)
            if report is None or (schema.pointer(sub), word) in report
        }
        self.loose = {key for key, _ in self._unheld}  # The mask may let these be violated.
        loose = [sub for sub in schema.subschemas if id(sub) in self.loose]
        self.relevant = self._above([*loose, *self._watched])

    def _above(self, subs: Iterable[dict[str, Any]], through: tuple[str, ...] = ()) -> set[int]:
        """Return the ids of the subschemas and of all that apply them."""
        found = {id(sub) for sub in subs}
        todo = list(found)
        while todo:
            for keyword, parent in self._parents.get(todo.pop(), ()):
                if id(parent) not in found and (not through or keyword in through):
                    found.add(id(parent))
                    todo.append(id(parent))
        return found

    def _refuse_unfollowed(self) -> None:
        above = self._above(self._checked)
        for sub in self.schema.subschemas if self._checked else ():
            words = [word for word, child in self.schema.children(sub) if id(child) in above]
            words = [word for word in words if word in _UNFOLLOWED]
            if words := words + [word for word in ("$dynamicRef", "$recursiveRef") if word in sub]:
                raise InvalidConstraint(
                    f"x-check is not followed through {words[0]} at #{self.schema.pointer(sub)}. "
                    "Put the check on the property or item itself."
                )

    def _steered(self) -> set[tuple[int, str]]:
        """A check goes in the mask only if no way to it passes `report` or `verify`."""
        steered = set()
        for sub in self._checked:
            policy, checks = self.attached[id(sub)]
            above = [
                self.attached[key].policy for key in self._above([sub]) if key in self.attached
            ]
            enforces: list[Any] = (
                [policy.enforce] if policy.enforce else [p.enforce for p in above if p.enforce]
            )
            name = next((name for name, check in checks.items() if _masks(check, sub)), None)
            is_reported = any(p.on_fail == "report" for p in above)
            if name is None or is_reported or {"enum", "const"} & sub.keys():
                continue
            if not any(self.verifies(checks[name], enforce) for enforce in enforces or [None]):
                steered.add((id(sub), name))
        return steered


def _masks(check: Check, sub: dict[str, Any]) -> bool:
    return isinstance(check, Stated) or (check.steers and "string" in types_of([sub]))
