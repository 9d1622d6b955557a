"""A copy of a caller's schema that can be rewritten, and still points into what they wrote.

Nothing in it is validated yet, so any keyword may hold any value.
"""

import json
import math
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from gadserve.constraint.json.keywords import (
    APPLICATORS,
    DEFINITIONS,
    Parts,
    Sub,
    held_by,
    objects_in,
    pointer,
)

_HOLDING = {*APPLICATORS, *DEFINITIONS}


class Outline:
    def __init__(self, source: Sub) -> None:
        places = [where for where, _ in objects_in(source)]  # First: it refuses a deep one.
        self.root: Sub = json.loads(json.dumps(source))
        self._objects = dict(zip(places, (each for _, each in objects_in(self.root)), strict=True))
        self._pointers = {id(each): where for where, each in self._objects.items()}
        self._sources: dict[tuple[int, str], list[str]] = {}
        self._made: Parts = []
        self.subschemas = self._reachable(self.root, _HOLDING)

    def pointer(self, sub: Sub) -> str:
        return self._pointers.get(id(sub), "")

    def sources(self, sub: dict[str, Any], keyword: str) -> list[str]:
        """Return the pointers of the caller's keywords that this one stands for."""
        own = [self.pointer(sub) + pointer([keyword])]
        return self._sources.get((id(sub), keyword), own)

    def target(self, sub: dict[str, Any]) -> dict[str, Any] | None:
        """Return the subschema that a `$ref` names by a JSON Pointer."""
        reference = sub.get("$ref")
        is_local = isinstance(reference, str) and reference.startswith("#")
        return self._objects.get(unquote(str(reference)[1:])) if is_local else None

    def always(self, sub: Any) -> Parts:
        """Return the subschema, and all that it applies to the same value whatever that is."""
        return self._reachable(sub, {"allOf"})

    def put(self, sub: dict[str, Any], keyword: str, value: Any, sources: list[str]) -> None:
        """Set a keyword that stands for the caller's `sources`, as well as for what it did."""
        before = self.sources(sub, keyword) if keyword in sub else []
        sub[keyword], self._sources[id(sub), keyword] = value, [*before, *sources]

    def made(self, beside: dict[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """Return a new subschema, none of whose keywords the caller wrote."""
        self._made.append(keywords)
        self._pointers[id(keywords)] = self.pointer(beside)
        self._sources |= {(id(keywords), word): [] for word in keywords}
        return keywords

    def split_off(self, sub: dict[str, Any], keywords: Iterable[str]) -> dict[str, Any]:
        """Move keywords into a new subschema, and return that."""
        new = self.made(sub, {})
        for word in keywords:
            self.put(new, word, sub.pop(word), self.sources(sub, word))
        return new

    def mend_references(self) -> None:
        """Point each `$ref` to where its target now stands."""
        if not self._made:
            return
        places = {id(each): where for where, each in objects_in(self.root, math.inf)}
        for sub in [*self.subschemas, *self._made]:
            target = self.target(sub)
            if id(target) in places and places[id(target)] != self._pointers[id(target)]:
                sub["$ref"] = "#" + quote(places[id(target)])

    def locate(self, path: Iterable[str | int]) -> str:
        """Return where a place of the rewritten schema stands in what the caller wrote."""
        value: Any = self.root
        where = ""
        for key in path:
            value = _step(value, key)
            where = self._pointers.get(id(value), where + pointer([key]))
        return where

    def _reachable(self, start: Any, through: set[str]) -> Parts:
        found = {id(start): start} if isinstance(start, dict) else {}
        todo = list(found.values())
        for sub in todo:
            held = [child for word in sub if word in through for child in held_by(word, sub[word])]
            for child in [*held, self.target(sub)]:
                if isinstance(child, dict) and id(child) not in found:
                    found[id(child)] = child
                    todo.append(child)
        return todo


def _step(value: Any, key: str | int) -> Any:
    """A validator gives a key that is all digits as a number."""
    if isinstance(value, list) and isinstance(key, int) and key < len(value):
        return value[key]
    return value.get(str(key)) if isinstance(value, dict) else None
