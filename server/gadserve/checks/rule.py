"""`rule`: a CEL expression is true. Its cost is bounded, and its decimals are exact."""

import asyncio
import operator
import time
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import celpy
from celpy import celtypes
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError
from celpy.evaluation import Evaluator, base_functions

from gadserve.checks.base import Check, Finding, Sources, holder, is_number, name_of, with_floats
from gadserve.constraint.json.document import Value

_LONGEST = 2000
_CPU_SECONDS = 0.5  # For the values of one rule in one candidate.
_LARGEST_RESULT = 1_000_000
_MACROS = {"all", "exists", "exists_one", "map", "filter"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_VARIABLES = ("self", "parent", "root", "context")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
    "_<_": operator.lt,
    "_<=_": operator.le,
    "_>_": operator.gt,
    "_>=_": operator.ge,
    "_==_": operator.eq,
    "_!=_": operator.ne,
}


class _TooCostly(Exception):
    pass


def _decimal(name: str) -> Callable[[Any, Any], Any]:
    """JSON has one kind of number, so integers and fractions mix, and 0.1 + 0.2 is 0.3."""

    def apply(left: Any, right: Any) -> Any:
        kinds = {type(left), type(right)}
        if celtypes.DoubleType in kinds and kinds <= {celtypes.DoubleType, celtypes.IntType}:
            numbers = (
                Decimal(float.__repr__(x) if isinstance(x, float) else int(x))
                for x in (left, right)
            )
            result = _OPERATORS[name](*numbers)
            return (
                celtypes.BoolType(result)
                if isinstance(result, bool)
                else celtypes.DoubleType(result)
            )
        if name in ("_==_", "_!=_") and (left is None or right is None):
            return celtypes.BoolType((left is right) == (name == "_==_"))
        result = base_functions[name](left, right)
        if isinstance(result, str | bytes | list) and len(result) > _LARGEST_RESULT:
            raise _TooCostly
        return result

    return apply


_FUNCTIONS = {name: _decimal(name) for name in _OPERATORS}
_environment = celpy.Environment()


class _Bounded(Evaluator):
    deadline = 0.0

    def sub_evaluator(self, ast: Any) -> "_Bounded":
        nested = _Bounded(ast, activation=self.activation)
        nested.deadline = self.deadline
        return nested

    def evaluate(self, context: Any = None) -> Any:
        if time.thread_time() > self.deadline:
            raise _TooCostly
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
        self._program = _environment.program(tree, _FUNCTIONS)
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

    async def prepare(self, sources: Sources) -> None:
        for name in self._context if "has(" not in self._source else ():
            sources.named(name)

    async def run(self, values: Sequence[Value], sources: Sources) -> list[Finding]:
        def judge() -> list[Finding]:
            if "context" in self._variables and Rule not in sources.prepared:
                sources.prepared[Rule] = _to_cel(dict(sources.context))
            converted: dict[Value, Any] = {}
            deadline = time.thread_time() + _CPU_SECONDS
            return [self._judge(value, sources, converted, deadline) for value in values]

        return await asyncio.to_thread(judge)

    def _judge(
        self, value: Value, sources: Sources, converted: dict[Value, Any], deadline: float
    ) -> Finding:
        root = parent = holder(value)
        while root.parent:
            root = root.parent
        nodes = {"self": value, "parent": parent, "root": root}
        evaluator = _Bounded(self._tree, activation=self._program.new_activation())
        evaluator.deadline = deadline
        try:
            variables = {"context": sources.prepared.get(Rule)}
            for name in self._variables - {"context"}:
                if nodes[name] not in converted:
                    converted[nodes[name]] = _to_cel(nodes[name].data)
                variables[name] = converted[nodes[name]]
            result = evaluator.evaluate(variables)
        except _TooCostly:
            return Finding(f"The rule costs more than {_CPU_SECONDS} s: {self._source}")
        except Exception:  # The library reports a mismatch of types in many ways.
            return Finding(f"The rule cannot be evaluated on this value: {self._source}")
        read = [c for key, c in parent.children.items() if self.reads is None or key in self.reads]
        read = [root] if self.reads_root else read
        evidence = (
            [n for node in {value, *read} for n in node.walk() if is_number(n.data)] if read else []
        )
        holds = isinstance(result, celtypes.BoolType | bool) and bool(result)
        return Finding(None if holds else f"The rule is false: {self._source}", evidence=evidence)


def _to_cel(data: Any) -> Any:
    return json_to_cel(with_floats(data))
