"""Find a field that a rule cannot do without and that the schema lacks.

A missing field is an error in CEL. Only `has`, `||`, `&&`, `?:` and the macros get past one.
"""

import re
from typing import Any

from gadserve.checks.base import Place
from gadserve.checks.shapes import Shape

_PLAIN_STRING = re.compile(r"""(["'])([^"'\\]*)\1""")
_MAY_HOLD_ERRORS = ("list_lit", "map_lit", "member_object")


def lacking(tree: Any, place: Place, must_be_true: bool = True) -> str | None:
    """Return the name of the field for want of which the expression fails."""
    tree = _bare(tree)
    operands = [child for child in tree.children if hasattr(child, "children")]
    if tree.data in ("conditionalor", "conditionaland"):
        names = [lacking(operand, place, must_be_true) for operand in operands]
        one_is_enough = must_be_true and tree.data == "conditionaland"
        return next(filter(None, names), None) if one_is_enough or all(names) else None
    if tree.data == "expr":
        then, otherwise = (lacking(operand, place, must_be_true) for operand in operands[1:])
        return lacking(operands[0], place, False) or (otherwise and then)
    if tree.data in _MAY_HOLD_ERRORS or (tree.data == "ident_arg" and tree.children[0] == "has"):
        return None
    needed = operands[:1] if tree.data == "member_dot_arg" else operands
    if name := next(filter(None, (lacking(operand, place, False) for operand in needed)), None):
        return name
    shape = _shape(tree, place)
    return _field(tree) if shape is not None and not shape.kinds else None


def _bare(tree: Any) -> Any:
    """Pass over the levels of the grammar that only hold the next."""
    while len(tree.children) == 1 and hasattr(tree.children[0], "children"):
        if tree.data in _MAY_HOLD_ERRORS:
            break
        tree = tree.children[0]
    return tree


def _field(tree: Any) -> str | None:
    if tree.data == "member_dot":
        return str(tree.children[1])
    index = _bare(tree.children[1]) if tree.data == "member_index" else None
    quoted = index and index.data == "literal" and _PLAIN_STRING.fullmatch(index.children[0])
    return quoted[2] if quoted else None


def _shape(tree: Any, place: Place) -> Shape | None:
    """Return the shape of a chain of fields and indices that starts in the document."""
    if tree.data == "ident":
        starts = {"self": place.value, "parent": place.holder, "root": place.root}
        return starts.get(str(tree.children[0]))
    if tree.data not in ("member_dot", "member_index"):
        return None
    if (owner := _shape(_bare(tree.children[0]), place)) is None:
        return None
    name = _field(tree)
    return owner.any_child() if name is None else owner.at(name)
