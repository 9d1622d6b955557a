"""`alignment.probabilities`: the posterior of each `choice` option or enum field."""

import asyncio
import json
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from gadserve.answer.candidate import Candidate
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.base import with_floats
from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.json.schema import Schema, Sub, pointer, subschemas_at
from gadserve.errors import ApiError
from gadserve.search.pooling import pool
from gadserve.search.search import Search
from gadserve.search.tree import Node, offset_of

_MOST_FIELDS = 32
_NOTABLE = 0.05


def require_options(request: CompiledRequest) -> None:
    has_enum = request.document and any(
        _own_options(sub) for sub in request.document.schema.subschemas
    )
    if not has_enum and request.constraint.spec.kind != "choice":
        raise ApiError(
            "alignment.probabilities needs `choice`, or a schema with an enum or a boolean.",
            param="alignment.probabilities",
        )


async def probabilities(
    request: CompiledRequest,
    answer: Candidate,
    new_search: Callable[[], Search],
    spell: Callable[[list[int]], bytes],
) -> tuple[dict[str, Any], list[str]]:
    """Return the probabilities and any warnings. A field is given the answer's text before it."""
    warnings = []

    async def posterior(field: Value | None, options: list[str]) -> dict[str, float]:
        def option(leaf: Node) -> str | None:
            text = spell([node.step.token for node in leaf.lineage()])
            if field is None:
                return text.decode(errors="replace")
            value = Document().feed(text, final=True).root
            value = value and value.find(field.path)
            return _name(value.data) if value and value.end else None

        # Start before the white space and the colon, so that all their spellings count.
        start = len(answer.drawn[: field.start].rstrip().removesuffix(b":")) if field else 0
        before = answer.nodes[: bisect_right(answer.nodes, start, key=offset_of)]
        value_start = start + 1 if field and field.parent else None
        prefix = [node.step.token for node in before]
        shares, unknown = await pool(new_search(), prefix, value_start, option)
        if unknown > _NOTABLE:
            whose = f" of {pointer(field.path)}" if field else ""
            warnings.append(
                f"The budget left up to {unknown:.0%} of the probabilities{whose} unexplored. "
                "Raise alignment.budget."
            )
        return shares | {name: 0.0 for name in options if name not in shares}

    if not request.document:
        return await posterior(None, request.constraint.spec.parsed()), warnings
    root = Document().feed(answer.drawn, final=True).root
    schema = request.document.schema
    fields = list(_fields(schema, root, [schema.root])) if root else []
    if len(fields) > _MOST_FIELDS:
        warnings.append(f"Only the first {_MOST_FIELDS} enum fields have probabilities.")
    found = await asyncio.gather(*(posterior(*field) for field in fields[:_MOST_FIELDS]))
    return {
        pointer(field.path): each for (field, _), each in zip(fields, found, strict=False)
    }, warnings


def _name(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(with_floats(data))


def _own_options(sub: dict[str, Any]) -> list[Any]:
    if "const" in sub:
        return [sub["const"]]
    kinds = sub["type"] if isinstance(sub.get("type"), list) else [sub.get("type")]
    if "enum" in sub or "boolean" not in kinds:
        return list(sub.get("enum", ()))
    return [True, False, None] if "null" in kinds else [True, False]


def _fields(schema: Schema, value: Value, subs: list[Sub]) -> Iterator[tuple[Value, list[str]]]:
    parts = schema.in_place(subs)
    if not isinstance(value.data, list | dict):
        names = dict.fromkeys(_name(option) for part in parts for option in _own_options(part))
        if len(names) > 1:
            yield value, list(names)
    for key, child in value.children.items():
        yield from _fields(
            schema, child, [sub for part in parts for sub in subschemas_at(part, key)]
        )
