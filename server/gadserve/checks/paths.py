"""JSONPath over the object that holds a field."""

import re
from itertools import islice
from typing import Any

import jsonpath_rfc9535 as jsonpath
from jsonpath_rfc9535.segments import JSONPathRecursiveDescentSegment
from jsonpath_rfc9535.selectors import IndexSelector, NameSelector, SliceSelector

from gadserve.checks.base import holder, name_of, with_floats
from gadserve.checks.shapes import Shape
from gadserve.constraint.json.document import Value

_LONGEST = 200
_MOST_MATCHES = 100_000
_FIRST_NAME = re.compile(r"\$(?:\.(\w+)|\['(\w+)'\])(?:[.\[][^$]*)?")

_environment = jsonpath.JSONPathEnvironment()
for _function in ("match", "search"):  # They backtrack without a bound.
    del _environment.function_extensions[_function]


class Path:
    def __init__(self, argument: Any) -> None:
        self.source = source = name_of(argument)
        if (
            len(source) > _LONGEST
            or source.count("..") + source.count("?") > 2
            or source.count(",") > 8
        ):
            raise ValueError(
                f"a path may have {_LONGEST} characters, two descents or filters and 8 commas"
            )
        try:
            self._query = _environment.compile(source)
        except jsonpath.JSONPathError as fault:
            raise ValueError(f"{source!r} is no JSONPath: {fault}") from None
        first = _FIRST_NAME.fullmatch(source)
        self.reads = frozenset([first[1] or first[2]]) if first else None

    def shape(self, top: Shape) -> Shape:
        """Return what the path can select from a holder of this shape."""
        for segment in self._query.segments:
            if isinstance(segment, JSONPathRecursiveDescentSegment):
                top = top.with_descendants()
            top = top.nothing().union([_selected(top, each) for each in segment.selectors])
        return top

    def select(self, value: Value) -> list[Value]:
        top, found = holder(value), []
        data = top.data
        if self.reads is not None and isinstance(data, dict):
            data = {name: data[name] for name in self.reads if name in data}
        # Dropped items leave gaps among the keys of an array's children.
        items: dict[Value, list[Value]] = {}
        for match in islice(self._query.finditer(with_floats(data)), _MOST_MATCHES):
            node = top
            for key in match.location:
                if isinstance(key, int) and node not in items:
                    items[node] = list(node.children.values())
                node = items[node][key] if isinstance(key, int) else node.children[key]
            found.append(node)
        return found


def _selected(shape: Shape, selector: object) -> Shape:
    if isinstance(selector, NameSelector):
        return shape.at(selector.name)
    by_index = isinstance(selector, IndexSelector | SliceSelector)
    return shape.any_item() if by_index else shape.any_child()
