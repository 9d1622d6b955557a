"""`rule`: a CEL expression is true. Its cost is bounded, and its decimals are exact."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import celpy
from celpy import celtypes
from celpy.celparser import CELParseError
from celpy.evaluation import Evaluator

from gadserve.checks.amounts import Amounts, number_in
from gadserve.checks.base import Check, CheckResult, Place, Sources, holder, name_of
from gadserve.checks.rule_names import lacking
from gadserve.checks.rule_values import FUNCTIONS, TooCostly, plain_to_cel, to_cel
from gadserve.constraint.json.document import Value
from gadserve.errors import LimitExceeded

_LONGEST = 2000
_CPU_SECONDS = 0.5  # For the values of one rule in one candidate.
# More for each item of the context that the rule reads, so that one pass over it always fits.
_SECONDS_AN_ITEM, _MOST_CPU_SECONDS = 0.0005, 5.0
_FEW_VALUES = 100  # So few of the answer's own cannot be why a rule runs out of time.
_MACROS = {"all", "exists", "exists_one", "map", "filter"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_VARIABLES = ("self", "parent", "root", "context")
_environment = celpy.Environment()


class _Bounded(Evaluator):
    deadline = 0.0

    def sub_evaluator(self, ast: Any) -> "_Bounded":
        nested = _Bounded(ast, activation=self.activation)
        nested.deadline = self.deadline
        return nested

    def evaluate(self, context: Any = None) -> Any:
        if time.thread_time() > self.deadline:
            raise TooCostly
        return super().evaluate(context)

    def build_ss_macro_eval(self, child: Any) -> Callable[[Any], Any]:
        """The library would go on through the list once `exists` or `all` is decided."""
        test, decisive = super().build_ss_macro_eval(child), child.children[1] == "exists"
        decided: list[Any] = []

        def until_decided(item: Any) -> Any:
            if decided:
                return decided[0]
            result = test(item)
            if isinstance(result, celtypes.BoolType | bool) and bool(result) == decisive:
                decided.append(result)
            return result

        return until_decided


def _sole_name(tree: Any) -> str | None:
    """Return the identifier that a subtree consists of."""
    while hasattr(tree, "children") and len(tree.children) == 1:
        if tree.data == "ident":
            return str(tree.children[0])
        tree = tree.children[0]
    return None


def _items_in(data: Any) -> int:
    items = list(data.values()) if isinstance(data, dict) else data
    return len(items) + sum(map(_items_in, items)) if isinstance(items, list) else 0


class Rule(Check):
    def __init__(self, argument: Any) -> None:
        self._source = name_of(argument)
        if len(self._source) > _LONGEST:
            raise ValueError(f"a rule may have {_LONGEST} characters")
        try:
            self._tree = tree = _environment.compile(self._source)
        except CELParseError as fault:
            raise ValueError(
                f"it is not CEL: see line {fault.line}, column {fault.column}"
            ) from None
        self._program = _environment.program(tree, FUNCTIONS)
        names = [str(ident.children[0]) for ident in tree.find_data("ident")]
        calls = [call.children for call in tree.find_data("member_dot_arg")]
        bound = {
            _sole_name(call[2].children[0]) for call in calls if call[1] in _MACROS and call[2:]
        }
        if unknown := set(names) - bound - _TYPES - set(_VARIABLES):
            raise ValueError(f"{min(unknown)!r} is unknown: a rule sees {', '.join(_VARIABLES)}")
        self._variables = set(names).intersection(_VARIABLES)
        dots = [
            (_sole_name(dot.children[0]), str(dot.children[1]))
            for dot in tree.find_data("member_dot")
        ]
        fields = [name for owner, name in dots if owner == "parent"]
        self.reads = frozenset(fields) if len(fields) == names.count("parent") else None
        self.reads_root = "root" in names
        entries = [name for owner, name in dots if owner == "context"]
        self._context = set(entries)
        self._reads_whole_context = len(entries) < names.count("context")

    def flaw(self, place: Place) -> str | None:
        name = lacking(self._tree, place)
        return name and f"it reads {name!r}, which the schema does not have there"

    async def prepare(self, sources: Sources) -> None:
        for name in self._context if "has(" not in self._source else ():
            sources.named(name)

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        def judge() -> list[CheckResult]:
            context, items = self._read_context(sources)
            seconds = min(_CPU_SECONDS + items * len(values) * _SECONDS_AN_ITEM, _MOST_CPU_SECONDS)
            convert = cache(partial(to_cel, amounts=Amounts(self.schema)))
            deadline = time.thread_time() + seconds
            return [self._judge(value, context, convert, deadline) for value in values]

        return await asyncio.to_thread(judge)

    def _read_context(self, sources: Sources) -> tuple[Any, int]:
        """Convert the entries that the rule reads and count their items, once for a request."""
        given, known = sources.context, sources.prepared.setdefault(Rule, {})
        names = [name for name in given if self._reads_whole_context or name in self._context]
        for name in set(names) - known.keys():
            known[name] = (plain_to_cel(given[name]), _items_in(given[name]))
        context = celtypes.MapType({celtypes.StringType(name): known[name][0] for name in names})
        return context, sum(known[name][1] for name in names)

    def _too_costly(self, context: Any, nodes: dict[str, Value]) -> CheckResult:
        read = (node for name in self._variables - {"context"} for node in nodes[name].walk())
        if context and len([*islice(read, _FEW_VALUES)]) < _FEW_VALUES:
            raise LimitExceeded(  # No other answer would fare better.
                f"The rule runs out of time on this context: {self._source}. Send less of it, or "
                "use the check `in`.",
                param="context",
            )
        return CheckResult(f"The rule costs more than its time allows: {self._source}")

    def _judge(
        self, value: Value, context: Any, convert: Callable[[Value], Any], deadline: float
    ) -> CheckResult:
        root = parent = holder(value)
        while root.parent:
            root = root.parent
        nodes = {"self": value, "parent": parent, "root": root}
        evaluator = _Bounded(self._tree, activation=self._program.new_activation())
        evaluator.deadline = deadline
        try:
            variables = {"context": context}
            variables |= {name: convert(nodes[name]) for name in self._variables - {"context"}}
            result = evaluator.evaluate(variables)
        except TooCostly:
            return self._too_costly(context, nodes)
        except Exception:  # The library reports a mismatch of types in many ways.
            return CheckResult(f"The rule cannot be evaluated on this value: {self._source}")
        read = [c for key, c in parent.children.items() if self.reads is None or key in self.reads]
        read = [root] if self.reads_root else read
        within = [n for node in {value, *read} for n in node.walk()] if read else []
        evidence = [node for node in within if number_in(node.data) is not None]
        holds = isinstance(result, celtypes.BoolType | bool) and bool(result)
        return CheckResult(
            None if holds else f"The rule is false: {self._source}", evidence=evidence
        )
