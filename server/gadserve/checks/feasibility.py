"""Refuse a check that can never hold, before any token is spent on it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import Any

from gadserve.checks.base import Check, Place
from gadserve.checks.shapes import Shape
from gadserve.constraint.json.schema import Schema
from gadserve.errors import InvalidConstraint

_MOST_PLACES = 2_000


def refuse_hopeless(
    schema: Schema,
    checks: Iterable[tuple[dict[str, Any], str, Check]],
    leading: Container[int],
    closed: bool,
) -> None:
    """`leading` holds the ids of the subschemas that have a check or lead to one."""
    places: dict[int, set[Place]] = defaultdict(set)
    for place in _places(Shape.of(schema, closed), leading):
        for part in place.value.parts:
            places[id(part)].add(place)
    for sub, name, check in checks:
        # Checks skip null, and a shared subschema may be of use in just one of its places.
        flaws = [check.flaw(p) for p in places[id(sub)] if p.value.kinds - {"null"}]
        if flaws and all(flaws):
            raise InvalidConstraint(
                f"The check at #{schema.pointer(sub)}/x-check/{name} can never hold: "
                f"{min(map(str, flaws))}. Correct the check or the schema."
            )


def _places(root: Shape, leading: Container[int]) -> list[Place]:
    """Return every place on the way to a check, or none if they are too many to go through."""
    found = [Place(root, root, root)]
    seen = set(found)
    for place in found:
        if len(found) > _MOST_PLACES:
            return []
        for child in _children(place):
            if child not in seen and any(id(part) in leading for part in child.value.parts):
                seen.add(child)
                found.append(child)
    return found


def _children(place: Place) -> Iterator[Place]:
    value = place.value
    yield from (place._replace(value=item) for item in value.items())
    yield from (Place(member, value, place.root) for member in value.members())
