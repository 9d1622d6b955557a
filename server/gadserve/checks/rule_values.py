"""JSON values in CEL. JSON has one kind of number: 7 / 2 is 3.5, and 0.1 + 0.2 is 0.3."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from celpy import celtypes
from celpy.adapter import json_to_cel
from celpy.evaluation import CELEvalError, base_functions

from gadserve.checks.amounts import Amounts, number_in
from gadserve.checks.base import with_floats
from gadserve.constraint.json.document import Value

_LARGEST_RESULT = 1_000_000
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
    "_%_": operator.mod,
    "_<_": operator.lt,
    "_<=_": operator.le,
    "_>_": operator.gt,
    "_>=_": operator.ge,
    "_==_": operator.eq,
    "_!=_": operator.ne,
}
_NOT_FOR_STRINGS = ("_-_", "_*_", "_/_", "_%_")
_base: dict[str, Callable[..., Any]] = dict(base_functions)


class TooCostly(Exception):
    pass


class _Amount(celtypes.StringType):
    """A string that its schema declares a number. Beside a true string it is still a string."""


_NUMBERS = (celtypes.IntType, celtypes.DoubleType)


def plain_to_cel(data: Any) -> Any:
    return json_to_cel(with_floats(data))


def to_cel(value: Value, amounts: Amounts) -> Any:
    children = {key: to_cel(child, amounts) for key, child in value.children.items()}
    if isinstance(value.data, list):
        return celtypes.ListType(children.values())
    if isinstance(value.data, dict):
        return celtypes.MapType({celtypes.StringType(str(k)): v for k, v in children.items()})
    return _Amount(value.data) if value in amounts else plain_to_cel(value.data)


def _number(operand: Any) -> Decimal | None:
    return number_in(operand) if isinstance(operand, (*_NUMBERS, str)) else None


def _numbers(name: str, left: Any, right: Any) -> tuple[Decimal, Decimal] | None:
    """Return the operands as numbers, unless they are something else to this operator."""
    first, second = _number(left), _number(right)
    if first is None or second is None:
        return None
    strings = isinstance(left, str) and isinstance(right, str)
    declared = isinstance(left, _Amount) and isinstance(right, _Amount)
    means_text = strings and not declared and name not in _NOT_FOR_STRINGS
    return None if means_text else (first, second)


def _calculated(name: str, left: Decimal, right: Decimal, integers: bool) -> Any:
    if name in ("_/_", "_%_") and not right:
        raise ZeroDivisionError
    result = _OPERATORS[name](left, right)
    if isinstance(result, bool):
        return celtypes.BoolType(result)
    whole = integers and result == result.to_integral_value()
    return celtypes.IntType(int(result)) if whole else celtypes.DoubleType(result)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if errors := [each for each in (left, right) if isinstance(each, CELEvalError)]:
            return errors[0]
        if numbers := _numbers(name, left, right):
            return _calculated(name, *numbers, type(left) is type(right) is celtypes.IntType)
        if name in ("_==_", "_!=_") and (left is None or right is None):
            return celtypes.BoolType((left is right) == (name == "_==_"))
        result = _base[name](left, right)
        if isinstance(result, str | bytes | list) and len(result) > _LARGEST_RESULT:
            raise TooCostly
        return result

    return apply


def _negated(operand: Any) -> Any:
    number = number_in(operand) if isinstance(operand, str) else None
    return _base["-_"](operand) if number is None else celtypes.DoubleType(-number)


def _contained(item: Any, container: Any) -> Any:
    if isinstance(item, (*_NUMBERS, _Amount)) and isinstance(container, list):
        pairs = (_numbers("_==_", item, other) for other in container if not isinstance(other, str))
        if any(pair[0] == pair[1] for pair in pairs if pair):
            return celtypes.BoolType(True)
        if all(isinstance(other, _NUMBERS) for other in container):
            return celtypes.BoolType(False)
    return _base["_in_"](item, container)


def _indexed(container: Any, index: Any) -> Any:
    whole = isinstance(index, float) and index.is_integer()
    return _base["_[_]"](container, celtypes.IntType(int(index)) if whole else index)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _binary(name) for name in _OPERATORS},
    "-_": _negated,
    "_in_": _contained,
    "_[_]": _indexed,
}
