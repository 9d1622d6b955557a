"""Sort each keyword of a schema by where it is enforced: mask, checker or annotation."""

from collections.abc import Container, Iterator
from typing import Literal, TypedDict

from gadserve.constraint.json.looseness import assertions
from gadserve.constraint.json.schema import Schema, pointer

Where = Literal["mask", "checker", "annotation"]


class Sorted(TypedDict):
    path: str
    keyword: str
    enforced: Where  # `checker`: the mask may let a violation through, though it often helps.


def sort_keywords(
    schema: Schema, loose: Container[tuple[int, str]], steered: Container[tuple[int, str]]
) -> Iterator[Sorted]:
    """`loose` keywords and `steered` checks are each the id of a subschema and a name."""
    for sub in sorted(schema.subschemas, key=schema.pointer):
        path, asserting = schema.pointer(sub), set(assertions(schema, sub))
        for keyword in sub:
            if keyword == "x-check":
                for name in sub[keyword]:
                    enforced: Where = "mask" if (id(sub), name) in steered else "checker"
                    at = path + pointer([keyword, name])
                    yield Sorted(path=at, keyword=name, enforced=enforced)
            elif keyword not in ("$defs", "definitions"):
                enforced = "checker" if (id(sub), keyword) in loose else "mask"
                enforced = enforced if keyword in asserting else "annotation"
                yield Sorted(path=path + pointer([keyword]), keyword=keyword, enforced=enforced)
