"""Sort each keyword of a schema by where it is enforced: mask, checker or annotation."""

from collections.abc import Container, Iterator
from typing import Literal, TypedDict

from gadserve.constraint.json.keywords import DEFINITIONS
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
    found: dict[str, Sorted] = {}
    for entry in _entries(schema, loose, steered):
        # One of the caller's keywords may stand behind several of ours.
        if entry["path"] not in found or entry["enforced"] == "checker":
            found[entry["path"]] = entry
    return iter(found.values())


def _entries(
    schema: Schema, loose: Container[tuple[int, str]], steered: Container[tuple[int, str]]
) -> Iterator[Sorted]:
    for sub in sorted(schema.subschemas, key=schema.pointer):
        path, asserting = schema.pointer(sub), set(assertions(schema, sub))
        for keyword in sub:
            if keyword == "x-check":
                for name in sub[keyword]:
                    enforced: Where = "mask" if (id(sub), name) in steered else "checker"
                    at = path + pointer([keyword, name])
                    yield Sorted(path=at, keyword=name, enforced=enforced)
            elif keyword not in DEFINITIONS:
                enforced = "checker" if (id(sub), keyword) in loose else "mask"
                enforced = enforced if keyword in asserting else "annotation"
                for at in schema.sources(sub, keyword):
                    written = keyword if at == path + pointer([keyword]) else at.rpartition("/")[2]
                    yield Sorted(path=at, keyword=written, enforced=enforced)
