"""Pair the values of a document, whole or not, with the checks that apply to them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gadserve.checks.base import Check, comparable, holder
from gadserve.checks.plan import CheckPlan
from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.json.kinds import types_of
from gadserve.constraint.json.schema import Sub, subschemas_at


@dataclass(frozen=True, slots=True)
class Scope:
    """What a subschema inherits from those that lead to it."""

    report: bool = False
    enforce: str | None = None
    item: Value | None = None  # The item that a failure here drops.
    awaits_citing: bool = False  # An object around it holds a claim, and has not closed.
    branches: tuple[tuple[object, int, int], ...] = ()  # Each an anyOf, one branch, their number.


@dataclass(frozen=True, slots=True)
class Due:
    name: str
    check: Check
    value: Value
    scope: Scope


@dataclass
class Visit:
    """One pass over a document. In an unfinished one, `done` values are passed over."""

    plan: CheckPlan
    document: Document
    final: bool
    done: set[Value] = field(default_factory=set)
    # For a list of claims: how far no item will be dropped any more.
    released: Mapping[Value, int] = field(default_factory=dict)
    due: list[Due] = field(default_factory=list)
    faults: list[tuple[Value, str]] = field(default_factory=list)  # Against the schema itself.
    hold: float = math.inf  # Text from this offset on may yet be taken back.
    waiting: int = 0

    def run(self) -> "Visit":
        root, schema = self.document.root, self.plan.schema.root
        if root is None or (self.plan.reads_root and not self.final):
            self.hold = 0 if self.plan.relevant else math.inf
        else:
            self._value(root, [(schema, Scope())])
        return self

    def _value(self, value: Value, subs: list[tuple[Sub, Scope]]) -> None:
        if value in self.done:
            return
        waiting, seen = self.waiting, set[int]()
        parts = [part for sub, scope in subs for part in self._applied(value, sub, scope, seen)]
        for part, scope in parts:
            self._part(value, part, scope)
        for key, child in value.children.items() if parts else ():
            if child not in self.done:
                self._value(child, list(self._below(parts, key, child)))
        if value.end is None:
            self._unfinished(value, parts)
        elif self.waiting == waiting and not self.final:
            self.done.add(value)

    def _applied(
        self, value: Value, sub: Sub, scope: Scope, seen: set[int]
    ) -> Iterator[tuple[dict[str, Any], Scope]]:
        """Yield the subschemas that apply to the value itself."""
        if isinstance(sub, bool) or id(sub) not in self.plan.relevant or id(sub) in seen:
            return
        seen = seen | {id(sub)}
        if value.end is None and id(sub) in self.plan.citing:
            scope = replace(scope, awaits_citing=True)
        if attached := self.plan.attached.get(id(sub)):
            report = scope.report or attached.policy.on_fail == "report"
            scope = replace(scope, report=report, enforce=attached.policy.enforce or scope.enforce)
        yield sub, scope
        schema = self.plan.schema
        inner = [(target, scope) for target in schema.targets(sub)]
        if not schema.overridden(sub):
            inner += [(part, scope) for part in sub.get("allOf", ())]
            for keyword in ("anyOf", "oneOf"):
                inner += self._branches(value, sub.get(keyword, []), scope)
            if value.end is not None:
                inner += [(part, scope) for part in self._conditional(value, sub)]
        for part, its_scope in inner:
            yield from self._applied(value, part, its_scope, seen)

    def _branches(self, value: Value, options: list[Sub], scope: Scope) -> list[tuple[Sub, Scope]]:
        fitting: list[Sub]
        if value.end is None:
            kind = "array" if isinstance(value.data, list) else "object"
            fitting = [
                o for o in options if o is True or (o is not False and kind in types_of([o]))
            ]
            if len(fitting) > 1 and any(id(option) in self.plan.relevant for option in fitting):
                self._wait(value.start)
            return [(fitting[0], scope)] if len(fitting) == 1 else []
        fitting = self.plan.fitting(options, value.data, scope.report)
        if options and not fitting and not self.final:
            self.faults.append((value, "It fits none of the alternatives."))
        return [
            (
                option,
                replace(scope, branches=(*scope.branches, ((value, id(options)), i, len(fitting)))),
            )
            for i, option in enumerate(fitting)
        ]

    def _conditional(self, value: Value, sub: dict[str, Any]) -> Iterator[Sub]:
        if "if" in sub:
            yield sub.get(
                "then" if self.plan.schema.accepts(sub["if"], value.data) else "else", True
            )
        for keyword in ("dependentSchemas", "dependencies"):
            for name, part in sub.get(keyword, {}).items():
                if name in value.children and isinstance(part, dict):
                    yield part

    def _below(
        self, parts: list[tuple[dict[str, Any], Scope]], key: str | int, child: Value | None
    ) -> Iterator[tuple[Sub, Scope]]:
        dropping = isinstance(key, int) and any(self.plan.dropping(part) for part, _ in parts)
        for part, scope in parts:
            scope = replace(scope, item=child) if dropping else scope
            if not self.plan.schema.overridden(part):
                yield from ((sub, scope) for sub in subschemas_at(part, key))

    def _part(self, value: Value, part: dict[str, Any], scope: Scope) -> None:
        attached = self.plan.attached.get(id(part))
        if not self.final and self.plan.dropping(part):
            self._wait(self.released.get(value, value.start))
        if value.end is None:
            if id(part) in self.plan.loose or (attached and attached.checks and not scope.report):
                self._wait(value.start)
            if (
                part.get("uniqueItems") is True
                and isinstance(value.data, list)
                and not scope.report
            ):
                self._unique(value)
            return
        early = id(part) in self.plan.loose and not self.final
        if early and (fault := self.plan.fault(part, value.data, scope.report)):
            self.faults.append((value.at(fault[0]), fault[1]))
        if self.final and scope.report:
            keywords = self.plan.keywords.get(id(part), {}).values()
            self.due += [Due("schema", check, value, scope) for check in keywords]
        for name, check in attached.checks.items() if attached and value.data is not None else ():
            if self.final or self._ready(check, value, scope):
                self.due.append(Due(name, check, value, scope))

    def _ready(self, check: Check, value: Value, scope: Scope) -> bool:
        """Whether a check can give its last word before the document ends."""
        if scope.report or scope.item:
            return False
        if scope.awaits_citing:
            self._wait(value.start)
            return False
        top = holder(value)
        read = (
            [top.children.get(name) for name in check.reads] if check.reads is not None else [top]
        )
        closed = top.end is not None or all(node and node.end is not None for node in read)
        # A drop may yet change what the check reads.
        if closed and not (self.plan.drops and any(n and n.children for n in [value, *read])):
            return True
        self._wait(earliest(check, value))
        return False

    def _unfinished(self, value: Value, parts: list[tuple[dict[str, Any], Scope]]) -> None:
        """Hold back what a check that is still to come will read, and a value being written."""
        wanted: set[str | int] = set()
        for part, _ in parts if isinstance(value.data, dict) else ():
            for keyword, sub in self.plan.schema.children(part):
                reads = self.plan.reads(sub) if keyword.lower().endswith("properties") else ()
                if reads is None:
                    self._wait(value.start)
            for name, sub in part.get("properties", {}).items():
                child = value.children.get(name)
                if child is None or child.end is None:
                    wanted |= self.plan.reads(sub) or set()
        for name in wanted.intersection(value.children):
            self._wait(value.children[name].start)
        if value is self.document.open and (self.document.key or isinstance(value.data, list)):
            key = self.document.key[0] if self.document.key else len(value.data)
            below = (id(sub) in self.plan.relevant for sub, _ in self._below(parts, key, None))
            if key in wanted or any(below):
                self._wait(self.document.offset)

    def _unique(self, array: Value) -> None:
        seen = set()
        for item in array.children.values():
            if item.end is not None:
                if (key := comparable(item.data)) in seen:
                    self.faults.append((item, "The item repeats an earlier one."))
                seen.add(key)

    def _wait(self, offset: int) -> None:
        self.hold, self.waiting = min(self.hold, offset), self.waiting + 1


def earliest(check: Check, value: Value) -> int:
    """Return where the first field that a check reads starts."""
    top = holder(value)
    if check.reads_root:
        return 0
    if check.reads is None:
        return top.start
    return min([value.start, *(top.children[n].start for n in check.reads if n in top.children)])
