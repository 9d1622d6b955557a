"""A caller's JSON Schema: its validator, its subschemas and their references."""

from __future__ import annotations

import json
import math
from collections.abc import Container, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, urljoin

import jsonschema_rs as rs
from referencing import Registry, jsonschema
from referencing.exceptions import Unresolvable

from gadserve import limits
from gadserve.constraint.json.dialects import read_dialects
from gadserve.constraint.json.keywords import (
    APPLICATORS,
    IN_PLACE,
    Parts,
    Sub,
    held_by,
    objects_in,
    pointer,
)
from gadserve.constraint.json.wellformed import malformed_keyword
from gadserve.errors import InvalidConstraint

__all__ = [
    "IN_PLACE",
    "Parts",
    "Schema",
    "Sub",
    "item_schemas",
    "matches",
    "pointer",
    "subschemas_at",
]

_BASE = "https://schema.invalid/root"
_DRAFTS: dict[str, tuple[Any, int, Any]] = {
    "2020-12": (rs.Draft202012Validator, rs.Draft202012, jsonschema.DRAFT202012),
    "2019-09": (rs.Draft201909Validator, rs.Draft201909, jsonschema.DRAFT201909),
    "draft-07": (rs.Draft7Validator, rs.Draft7, jsonschema.DRAFT7),
    "draft-06": (rs.Draft6Validator, rs.Draft6, jsonschema.DRAFT6),
    "draft-04": (rs.Draft4Validator, rs.Draft4, jsonschema.DRAFT4),
}
_OPTIONS: dict[str, Any] = {
    "validate_formats": True,
    "offline": True,
    "pattern_options": rs.FancyRegexOptions(backtrack_limit=200_000),
}
_ANY_WAY = {*APPLICATORS, "$ref"}


def item_schemas(part: dict[str, Any]) -> tuple[list[Sub], Sub]:
    """Return the schemas of an array's first items, and that of the rest."""
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)


def subschemas_at(part: dict[str, Any], key: str | int) -> list[Sub]:
    """Return what a schema asks of the value at a key or an index."""
    if isinstance(key, int):
        first, rest = item_schemas(part)
        return [first[key] if key < len(first) else rest]
    own = [part["properties"][key]] if key in part.get("properties", ()) else []
    patterns = part.get("patternProperties", {})
    own += [sub for pattern, sub in patterns.items() if matches(pattern, key)]
    return own or [part.get("additionalProperties", True)]


def matches(pattern: str, text: str) -> bool:
    return bool(_matcher(pattern).is_valid(text))


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Any:
    return rs.Draft202012Validator({"pattern": pattern}, **_OPTIONS)


class Schema:
    """`root` is plain JSON Schema, whatever dialect the caller wrote."""

    def __init__(self, source: Sub) -> None:
        self._outline = read_dialects(source)
        self._load(self._outline.root)

    def _load(self, root: Sub) -> None:
        named = str(root.pop("$schema", "")) if isinstance(root, dict) else ""
        self.root = root
        # Unlabelled schemas of older drafts are common, so take the newest draft that fits.
        self.draft, validator = self._compile([d for d in _DRAFTS if d in named] or _DRAFTS)
        self._targets: dict[int, list[Sub]] = {}
        self._validators: dict[int, Any] = {id(root): validator}
        self.subschemas = self._resolve()

    def pointer(self, sub: Sub) -> str:
        """Return where the subschema stands in what the caller wrote."""
        return self._outline.pointer(sub)

    def sources(self, sub: dict[str, Any], keyword: str) -> list[str]:
        """Return the pointers of the keywords that the caller wrote for this one."""
        return self._outline.sources(sub, keyword)

    def digits(self, sub: dict[str, Any]) -> int:
        """Return how many digits a number without bounds may have on each side of its point."""
        return limits.DIGITS

    def targets(self, sub: dict[str, Any]) -> list[Sub]:
        """Return the schemas that `sub` refers to."""
        return self._targets.get(id(sub), [])

    def overridden(self, sub: dict[str, Any]) -> bool:
        """Up to draft 7, a `$ref` voids the keywords beside it."""
        return "$ref" in sub and self.draft.startswith("draft")

    def children(self, sub: dict[str, Any]) -> Iterator[tuple[str, Sub]]:
        """Yield each subschema that `sub` applies, with its keyword."""
        yield from (("$ref", target) for target in self.targets(sub))
        for keyword, value in () if self.overridden(sub) else sub.items():
            if keyword in APPLICATORS:
                yield from ((keyword, child) for child in held_by(keyword, value))

    def in_place(self, subs: Iterable[Sub]) -> Parts:
        """Return the subschemas, and all that they may apply to the same value."""
        return self.reachable(subs, ("$ref", "allOf", "anyOf", "oneOf"))

    def reachable(self, subs: Iterable[Sub], through: Container[str] = _ANY_WAY) -> Parts:
        """Return the subschemas, and all that they lead to by these keywords."""
        found = {id(sub): sub for sub in subs if isinstance(sub, dict)}
        todo = list(found.values())
        for sub in todo:
            for keyword, child in self.children(sub):
                if keyword in through and isinstance(child, dict) and id(child) not in found:
                    found[id(child)] = child
                    todo.append(child)
        return todo

    def written(self, sub: dict[str, Any]) -> dict[str, Any]:
        """Return the subschema with all its value keywords."""
        return sub

    def counterpart(self, sub: Sub, reported: bool) -> Sub:
        """Return what stands here for a subschema that the caller wrote, in or out of `report`."""
        return sub

    def accepts(self, sub: Sub, value: Any) -> bool:
        return sub if isinstance(sub, bool) else bool(self._validator(sub).is_valid(value))

    def fault(self, sub: Sub, value: Any) -> tuple[list[str | int], str] | None:
        """Return where and how the value breaks the subschema, if it does."""
        try:
            self._validator(sub).validate(value)
        except rs.ValidationError as fault:
            return fault.instance_path, fault.message[-300:]
        except ValueError as fault:
            return [], str(fault)[:300]
        return None

    def _validator(self, sub: Sub) -> Any:
        if id(sub) not in self._validators:
            alone = {"$ref": f"{_BASE}#{quote(self._places.get(id(sub), ''))}"}
            build = _DRAFTS[self.draft][0]
            try:
                self._validators[id(sub)] = build(alone, registry=self._registry, **_OPTIONS)
            except ValueError:  # An odd `id` hides it. The whole schema's validator still holds.
                self._validators[id(sub)] = build({})
        return self._validators[id(sub)]

    @cached_property
    def _registry(self) -> rs.Registry:
        return rs.Registry([(_BASE, self.root)], draft=_DRAFTS[self.draft][1], retriever=_refuse)

    @cached_property
    def _places(self) -> dict[int, str]:
        """Where each subschema stands in `root`."""
        return {id(sub): where for where, sub in objects_in(self.root, math.inf)}

    def _compile(self, drafts: Iterable[str]) -> tuple[str, Any]:
        faults = []
        for draft in drafts:
            try:
                return draft, _DRAFTS[draft][0](self.root, base_uri=_BASE, **_OPTIONS)
            except (ValueError, rs.ReferencingError) as fault:
                faults.append(fault)
        where = self._outline.locate(getattr(faults[0], "instance_path", ()))
        reason = str(getattr(faults[0], "message", faults[0]))[:300]
        raise InvalidConstraint(
            f"The schema is malformed at #{where}: {reason}. Correct it; "
            "a $ref must point within the schema, as nothing is fetched."
        )

    def _resolve(self) -> list[dict[str, Any]]:
        """Follow every reference once and return all the subschemas in use."""
        dialect = _DRAFTS[self.draft][2]
        self._refuse_malformed(self.root)
        resource = dialect.create_resource(self.root)
        registry: Registry[Any] = Registry().with_resources(
            (uri, resource) for uri in (_BASE, urljoin(_BASE, resource.id() or ""))
        )
        todo = [(self.root, registry.resolver(_BASE).in_subresource(resource))]
        found: dict[int, dict[str, Any]] = {}
        while todo:
            sub, resolver = todo.pop()
            if not isinstance(sub, dict) or id(sub) in found:
                continue
            found[id(sub)] = sub
            for _, child in self.children(sub):
                if isinstance(child, dict):
                    self._refuse_malformed(child)
                    todo.append((child, resolver.in_subresource(dialect.create_resource(child))))
            if isinstance(reference := sub.get("$ref"), str):
                try:
                    resolved = resolver.lookup(reference)
                except (Unresolvable, AttributeError, TypeError, ValueError):
                    raise InvalidConstraint(
                        f"The $ref {json.dumps(reference)} at #{self.pointer(sub)} points outside "
                        "the schema, and nothing is fetched. Copy its target into $defs."
                    ) from None
                self._refuse_malformed(resolved.contents)
                self._targets[id(sub)] = [resolved.contents]
                todo.append((resolved.contents, resolved.resolver))
        return list(found.values())

    def _refuse_malformed(self, sub: Sub) -> None:
        if not isinstance(sub, dict):
            return
        if not self.overridden(sub) and (keyword := malformed_keyword(sub, self.draft)):
            where = self.pointer(sub) + pointer([keyword])
            raise InvalidConstraint(f"The schema is malformed at #{where}. Correct it.")


def _refuse(uri: str) -> Any:
    raise ValueError(f"{uri} is not fetched")
