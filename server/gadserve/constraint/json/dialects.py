"""Say in plain JSON Schema what OpenAPI, Gemini, draft 3 and Pydantic say in their own ways."""

import json
from typing import Any

from gadserve.constraint.json.keywords import ANNOTATIONS, TYPES, Parts, Sub
from gadserve.constraint.json.kinds import options_of
from gadserve.constraint.json.mistakes import refuse_mistakes
from gadserve.constraint.json.outline import Outline

_NULLABLE = ("nullable", "x-nullable")
_MAY_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "const")
_OF_A_PLAIN_KEY = {"$ref", "allOf", "type", "enum", "const", *ANNOTATIONS}
_INTEGER_KEY = "^(0|-?[1-9][0-9]*)$"


def read_dialects(source: Sub) -> Outline:
    outline = Outline(source)
    refuse_mistakes(outline)
    _required(outline)
    # Each step may read other subschemas, so it runs on all before the next changes any.
    for step in (_types, _keys, _discriminator, _nullable):
        for sub in outline.subschemas:
            step(outline, sub)
    outline.mend_references()
    return outline


def _types(outline: Outline, sub: dict[str, Any]) -> None:
    """Gemini writes `STRING`."""

    def plain(name: Any) -> Any:
        return name.lower() if isinstance(name, str) and name.lower() in TYPES else name

    if "type" in sub:
        named = sub["type"]
        sub["type"] = list(map(plain, named)) if isinstance(named, list) else plain(named)


def _required(outline: Outline) -> None:
    """In draft 3 a property says of itself that it is required."""
    flagged = [sub for sub in outline.subschemas if isinstance(sub.get("required"), bool)]
    flags = {id(sub): sub.pop("required") for sub in flagged}
    for sub in outline.subschemas if flags else ():
        for name, child in _properties(sub).items():
            saying = [part for part in outline.always(child) if id(part) in flags]
            is_required = bool(saying) and flags[id(saying[0])]
            names = sub.get("required", [])
            if is_required and isinstance(names, list) and name not in names:
                source = f"{outline.pointer(saying[0])}/required"
                outline.put(sub, "required", [*names, name], [source])


def _keys(outline: Outline, sub: dict[str, Any]) -> None:
    """Pydantic describes a dict's keys as the values that it reads them into."""
    parts = outline.always(sub.get("propertyNames"))
    stating = [part for part in parts if part.keys() & {"type", "enum", "const"}]
    if len(stating) != 1 or any(part.keys() - _OF_A_PLAIN_KEY for part in parts):
        return
    options = options_of(stating[0])
    if isinstance(options, list) and all(isinstance(each, int | float) for each in options):
        sub["propertyNames"] = outline.made(parts[0], {"enum": list(map(json.dumps, options))})
    elif options is None and stating[0].get("type") == "integer":
        sub["propertyNames"] = outline.made(parts[0], {"pattern": _INTEGER_KEY})


def _discriminator(outline: Outline, sub: dict[str, Any]) -> None:
    """In OpenAPI the tag's value names the branch, though the branch itself allows any."""
    given, branches = sub.get("discriminator"), sub.get("oneOf", sub.get("anyOf"))
    if not (isinstance(given, dict) and isinstance(branches, list)):
        return
    key, mapping = given.get("propertyName"), given.get("mapping", {})
    if not (isinstance(key, str) and isinstance(mapping, dict)):
        return
    for branch in branches:
        if isinstance(branch, dict) and outline.target(branch) and "allOf" not in branch:
            tags = _tags(branch["$ref"], mapping)
            if _leaves_open(_below(outline, branch, key), tags):
                tag = outline.made(branch, {"enum": tags})
                tagged = outline.made(branch, {"properties": {key: tag}})
                outline.put(branch, "allOf", [outline.split_off(branch, ["$ref"]), tagged], [])


def _tags(reference: str, mapping: dict[str, Any]) -> list[str]:
    name = reference.rpartition("/")[2]
    return [tag for tag, target in mapping.items() if target in (reference, name)] or [name]


def _leaves_open(parts: Parts, tags: list[str]) -> bool:
    """Whether a branch's own schemas for its tag allow these tags and others too."""
    lists = [options for options in map(options_of, parts) if isinstance(options, list)]
    is_text = all(part.get("type", "string") == "string" for part in parts)
    has_tags = all(tag in options for options in lists for tag in tags)
    has_others = all(len(options) > len(tags) for options in lists)
    return bool(parts) and is_text and has_tags and has_others


def _nullable(outline: Outline, sub: dict[str, Any]) -> None:
    """OpenAPI's `nullable` allows null, whatever stands beside it."""
    flags = [word for word in _NULLABLE if sub.get(word) is True]
    if not flags:
        return
    sources = [source for word in flags for source in outline.sources(sub, word)]
    for word in flags:
        del sub[word]
    for word, null in (("type", "null"), ("enum", None)):
        listed = [sub[word]] if word == "type" and sub.get(word) in TYPES else sub.get(word)
        if isinstance(listed, list):
            outline.put(sub, word, listed if null in listed else [*listed, null], sources)
    if refusing := [word for word in _MAY_REFUSE_NULL if word in sub]:
        branches = [outline.split_off(sub, refusing), outline.made(sub, {"type": "null"})]
        outline.put(sub, "anyOf", branches, sources)


def _properties(sub: dict[str, Any]) -> dict[str, Any]:
    return sub["properties"] if isinstance(sub.get("properties"), dict) else {}


def _below(outline: Outline, sub: dict[str, Any], key: str) -> Parts:
    """Return what always applies to the value at a key."""
    children = (_properties(part).get(key) for part in outline.always(sub))
    return [part for child in children for part in outline.always(child)]
