"""Schemas that are valid but lead a model astray."""

import re
from collections.abc import Iterator
from typing import Any

from gadserve.checks.plan import CheckPlan
from gadserve.constraint.json.kinds import types_of
from gadserve.constraint.json.schema import Schema

_REASONING = re.compile("reason|explan|rationale|think|thought|analysis|steps", re.IGNORECASE)
_GROUNDING = ("quote", "in", "lookup")


def traps(plan: CheckPlan, tool: bool) -> Iterator[tuple[str, str]]:
    """Yield a JSON Pointer and a warning."""
    schema = plan.schema
    forced = _forced(schema)
    for sub, name, _ in plan.checks():
        if name in _GROUNDING and id(sub) in forced and not tool:
            yield (
                schema.pointer(sub),
                "no way to abstain: the model must give a value even where no source has one. "
                "Make it nullable, or let its list be empty.",
            )
    for sub in schema.subschemas:
        names, where = list(sub.get("properties", ())), schema.pointer(sub)
        if len(names) > 1 and _REASONING.search(names[-1]) and not _REASONING.search(names[0]):
            yield (
                where,
                f"{names[-1]!r} comes after {names[0]!r}, so it cannot inform it. Put it first.",
            )
        if names and "type" not in sub and sub is schema.root and not tool:
            yield where, 'it has properties but no "type": "object", so any string or number fits.'
        if tool and plan.dropping(sub):
            yield where, "`drop` in tool arguments: the call would run with items missing."


def _forced(schema: Schema) -> set[int]:
    """Return the ids of the subschemas for which every document holds a value other than null."""
    todo: list[Any] = [schema.root]
    found = set()
    for sub in todo:
        if not isinstance(sub, dict) or id(sub) in found:
            continue
        if any("type" in part and "null" in types_of([part]) for part in schema.in_place([sub])):
            continue
        found.add(id(sub))
        todo += [*schema.targets(sub), *sub.get("allOf", ())]
        todo += [sub.get("properties", {}).get(name) for name in sub.get("required", ())]
        todo += [sub.get("items")] if sub.get("minItems") else []
    return found
