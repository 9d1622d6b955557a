"""Refuse a schema that nothing fits, or that is too much work to validate against."""

import math

from gadserve.constraint.json.schema import IN_PLACE, Schema, Sub
from gadserve.errors import LimitExceeded, Unsatisfiable

_MOST_WORK = 1_000_000


def limit_work(schema: Schema) -> None:
    """References can make a short schema apply exponentially many subschemas to one value."""
    known: dict[int, int] = {}

    def work(sub: Sub) -> int:
        if isinstance(sub, bool):
            return 1
        if id(sub) not in known:
            known[id(sub)] = 1  # Stands for the schema while it refers to itself.
            children = [(keyword, work(child)) for keyword, child in schema.children(sub)]
            here = sum(n for keyword, n in children if keyword in (*IN_PLACE, "$ref"))
            below = (n for keyword, n in children if keyword not in (*IN_PLACE, "$ref"))
            known[id(sub)] = 1 + here + max(below, default=0)
            if known[id(sub)] > _MOST_WORK:
                raise LimitExceeded(
                    f"The schema at #{schema.pointer(sub)} applies more than {_MOST_WORK} "
                    "subschemas to one value. Refer to each definition once."
                )
        return known[id(sub)]

    for sub in reversed(schema.subschemas):  # Innermost first, to keep the recursion shallow.
        work(sub)


def unsatisfiable(
    schema: Schema, sources: dict[str, list[Sub]], lengths: dict[str, float]
) -> Unsatisfiable:
    """Blame the deepest subschema that nothing fits."""
    empty = [sub for name, subs in sources.items() if lengths[name] == math.inf for sub in subs]
    where = max(map(schema.pointer, empty), key=lambda text: text.count("/"), default="")
    return Unsatisfiable(
        f"No value can satisfy the schema at #{where}: its keywords contradict each other, or "
        "it refers to itself with no way to end. Widen or remove one of them."
    )
