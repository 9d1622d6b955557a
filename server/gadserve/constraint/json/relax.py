"""Rewrite a schema so that values are held to their types alone. The structure stays as it is."""

from enum import Enum, auto
from typing import Any

from gadserve.constraint.json.keywords import map_children
from gadserve.constraint.json.kinds import kinds_of
from gadserve.constraint.json.numbers import digits_within
from gadserve.constraint.json.schema import Schema, Sub

VALUE_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("pattern", "format", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "enum", "const"),
    "x-grammar",
)
# These put a question to a value or a key. To relax them would change its answer.
_TESTS = ("not", "if", "contains", "propertyNames")
# Every reference is written anew, so what named a target goes.
_NAMING = {
    *("$schema", "$id", "id", "$anchor", "$defs", "definitions"),
    *("$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"),
}


class _Mode(Enum):
    STRICT = auto()
    UNTIL_MARKED = auto()  # Strict, down to a subschema marked `report`.
    RELAXED = auto()


def reports(sub: Sub) -> bool:
    """Whether the subschema is marked `on_fail: report`."""
    policy = sub.get("x-check") if isinstance(sub, dict) else None
    return isinstance(policy, dict) and policy.get("on_fail") == "report"


def enforced(schema: Schema) -> Schema:
    """Return what an answer must fit: the schema, less the value keywords that it only reports."""
    return Relaxed(schema, everywhere=False) if any(map(reports, schema.subschemas)) else schema


class Relaxed(Schema):
    """A schema without value keywords: everywhere, or at and below each subschema that reports.

    Its pointers are those of the original.
    """

    def __init__(self, original: Schema, *, everywhere: bool) -> None:
        self._original, self._everywhere = original, everywhere
        self._copies: dict[tuple[int, _Mode], dict[str, Any]] = {}
        self._origins: dict[int, dict[str, Any]] = {}
        self._names: dict[tuple[int, _Mode], str] = {}
        self._referred: list[tuple[Sub, _Mode]] = []
        root = self._copy(original.root, _Mode.RELAXED if everywhere else _Mode.UNTIL_MARKED)
        # The list grows while it is read.
        definitions = {f"d{i}": self._copy(*each) for i, each in enumerate(self._referred)}
        if isinstance(root, dict):
            root = root | {"$schema": original.draft}
            root |= {"$defs": definitions} if definitions else {}
        self._outline = original._outline
        self._load(root)

    def written(self, sub: dict[str, Any]) -> dict[str, Any]:
        origin = self._original.root if sub is self.root else self._origins.get(id(sub))
        return origin if isinstance(origin, dict) else sub

    def pointer(self, sub: Sub) -> str:
        return self._original.pointer(self.written(sub)) if isinstance(sub, dict) else ""

    def digits(self, sub: dict[str, Any]) -> int:
        return digits_within(self.written(sub))

    def counterpart(self, sub: Sub, reported: bool) -> Sub:
        mode = _Mode.RELAXED if reported or reports(sub) else _Mode.UNTIL_MARKED
        return self._copies.get((id(sub), mode), sub)

    def _copy(self, sub: Sub, mode: _Mode) -> Sub:
        if isinstance(sub, bool):
            return sub
        if mode is _Mode.UNTIL_MARKED and reports(sub):
            mode = _Mode.RELAXED
        if (key := (id(sub), mode)) not in self._copies:
            copy = self._copies[key] = self._rewritten(sub, mode)
            self._origins[id(copy)] = sub
        return self._copies[key]

    def _rewritten(self, sub: dict[str, Any], mode: _Mode) -> dict[str, Any]:
        void = self._original.overridden(sub)
        own = {} if void else {word: value for word, value in sub.items() if word not in _NAMING}
        copy = map_children(
            own, lambda word, child: self._copy(child, _Mode.STRICT if word in _TESTS else mode)
        )
        for target in self._original.targets(sub):
            copy["$ref"] = self._reference(target, mode)
        if "oneOf" in copy and self._overlap(sub["oneOf"], mode):
            _as_any_of(copy)
            if not self._everywhere:
                copy["allOf"] = [*copy.get("allOf", ()), self._at_most_one(sub)]
        return _by_type(copy) if mode is _Mode.RELAXED else copy

    def _overlap(self, options: list[Sub], mode: _Mode) -> bool:
        """Whether branches that their values told apart may now fit the same value."""
        if mode is _Mode.UNTIL_MARKED:
            return any(map(reports, self._original.reachable(options)))
        return mode is _Mode.RELAXED

    def _at_most_one(self, sub: dict[str, Any]) -> Sub:
        """Keep what `oneOf` forbids: that two of its branches fit as the caller wrote them."""
        options = [self._copy(option, _Mode.STRICT) for option in sub["oneOf"]]
        one = {"oneOf": options}
        several = {"anyOf": options, "not": one}
        rule = {"not": several}
        self._origins |= dict.fromkeys(map(id, (one, several, rule)), sub)
        return rule

    def _reference(self, target: Sub, mode: _Mode) -> str:
        """A target has a copy for each mode, so one that is shared stays strict where it must."""
        if (key := (id(target), mode)) not in self._names:
            self._names[key] = f"#/$defs/d{len(self._referred)}"
            self._referred.append((target, mode))
        return self._names[key]


def _by_type(sub: dict[str, Any]) -> dict[str, Any]:
    kept = {word: value for word, value in sub.items() if word not in VALUE_KEYWORDS}
    listed = {word: sub[word] for word in ("enum", "const") if word in sub}
    kinds = sorted(kinds_of([sub]))
    # Objects and arrays among the options are structure.
    if listed and (not kinds or "object" in kinds or "array" in kinds):
        return kept | listed
    if listed or "type" in sub:
        kept["type"] = kinds if len(kinds) > 1 else kinds[0]
    return kept


def _as_any_of(sub: dict[str, Any]) -> None:
    if "anyOf" in sub:
        sub["allOf"] = [*sub.get("allOf", ()), {"anyOf": sub["anyOf"]}]
    sub["anyOf"] = sub.pop("oneOf")
