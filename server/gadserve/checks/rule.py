"""`rule`: a CEL expression is true. Its cost is bounded, and its decimals are exact."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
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

_LONGEST = 2000
_CPU_SECONDS = 0.5  # For the values of one rule in one candidate.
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


def _sole_name(tree: Any) -> str | None:
    """Return the identifier that a subtree consists of."""
    while hasattr(tree, "children") and len(tree.children) == 1:
        if tree.data == "ident":
            return str(tree.children[0])
        tree = tree.children[0]
    return None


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
        self._context = {name for owner, name in dots if owner == "context"}

    def flaw(self, place: Place) -> str | None:
        name = lacking(self._tree, place)
        return name and f"it reads {name!r}, which the schema does not have there"

    async def prepare(self, sources: Sources) -> None:
        for name in self._context if "has(" not in self._source else ():
            sources.named(name)

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        def judge() -> list[CheckResult]:
            if "context" in self._variables and Rule not in sources.prepared:
                sources.prepared[Rule] = plain_to_cel(dict(sources.context))
            convert = cache(partial(to_cel, amounts=Amounts(self.schema)))
            deadline = time.thread_time() + _CPU_SECONDS
            return [self._judge(value, sources, convert, deadline) for value in values]

        return await asyncio.to_thread(judge)

    def _judge(
        self, value: Value, sources: Sources, convert: Callable[[Value], Any], deadline: float
    ) -> CheckResult:
        root = parent = holder(value)
        while root.parent:
            root = root.parent
        nodes = {"self": value, "parent": parent, "root": root}
        evaluator = _Bounded(self._tree, activation=self._program.new_activation())
        evaluator.deadline = deadline
        try:
            variables = {"context": sources.prepared.get(Rule)}
            variables |= {name: convert(nodes[name]) for name in self._variables - {"context"}}
            result = evaluator.evaluate(variables)
        except TooCostly:
            return CheckResult(f"The rule costs more than {_CPU_SECONDS} s: {self._source}")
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
