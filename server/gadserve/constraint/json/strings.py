"""Which patterns and formats of strings and keys go in the mask, and what that leaves loose."""

from collections.abc import Iterator

from gadserve.constraint import expr as ex
from gadserve.constraint.json.formats import EXACT_FORMATS, FORMATS
from gadserve.constraint.json.kinds import options_of
from gadserve.constraint.json.looseness import Looseness
from gadserve.constraint.json.patterns import Pattern
from gadserve.constraint.json.schema import Parts, Schema, Sub, matches


def string_body(parts: Parts, loose: Looseness) -> ex.Expr | None:
    """Return the grammar of the first pattern or format that has one. None is any text."""
    shapes = [(part, word) for word in ("pattern", "format") for part in parts if word in part]
    # With a length the mask can lead to a dead end, from which a stream could not back out.
    sized = any("minLength" in part or "maxLength" in part for part in parts)
    body, held = None, None
    for part, word in shapes:
        if body is None and (pattern := _pattern(word, part[word])):
            body = pattern.body
            exact = pattern.exact and (word == "pattern" or part[word] in EXACT_FORMATS)
            held = (word, part[word]) if exact and not sized else None
        if (word, part[word]) != held:
            loose.leave([part], word)
    loose.counted(parts, "maxLength")
    if body:
        loose.counted(parts, "minLength")
    return body


def extra_keys(
    schema: Schema, parts: Parts, names: tuple[str, ...], loose: Looseness
) -> Iterator[tuple[ex.Expr | None, list[Sub]]]:
    """Yield each kind of undeclared key, with its value's schemas. None is any but the names."""

    def body_of(source: str) -> ex.Expr | None:
        pattern = Pattern(source)
        if pattern.body and any(not pattern.exact or matches(source, name) for name in names):
            # A declared key could pass for an extra one, and so escape its own schema.
            loose.leave(parts, "properties", "additionalProperties")
        return pattern.body

    patterned = [part for part in parts if "patternProperties" in part]
    loose.leave(patterned, "additionalProperties")
    others = [p.get("additionalProperties", True) for p in parts if "patternProperties" not in p]
    kinds: list[tuple[str | None, list[Sub]]] = [
        (source, [sub, *others])
        for part in patterned
        for source, sub in part["patternProperties"].items()
    ]
    kinds.append((None, [part.get("additionalProperties", True) for part in parts]))
    if not (kinds := [kind for kind in kinds if not any(sub is False for sub in kind[1])]):
        return
    naming = _naming(schema, parts)
    shape = next((body_of(sub["pattern"]) for sub in naming if "pattern" in sub), None)
    for source, subs in kinds:
        yield (None if source is None else body_of(source)) or shape, subs


def listed_keys(schema: Schema, parts: Parts) -> list[str] | None:
    """Return the only keys that an object may have, where `propertyNames` lists them."""
    for options in map(options_of, _naming(schema, parts)):
        if options is not None:
            return [key for key in options if isinstance(key, str)]
    return None


def _naming(schema: Schema, parts: Parts) -> Parts:
    """Return what always applies to an object's keys."""
    named = schema.reachable((p.get("propertyNames", True) for p in parts), ("$ref", "allOf"))
    return [sub for sub in named if not schema.overridden(sub)]


def _pattern(keyword: str, value: str) -> Pattern | None:
    if keyword == "pattern":
        return Pattern(value)
    return Pattern(f"^({FORMATS[value]})$") if value in FORMATS else None
