"""Which patterns and formats of strings and keys go in the mask, and what that leaves loose."""

from collections.abc import Iterator

from gadserve.constraint import expr as ex
from gadserve.constraint.json.formats import EXACT_FORMATS, FORMATS
from gadserve.constraint.json.layout import spellings
from gadserve.constraint.json.looseness import Looseness
from gadserve.constraint.json.patterns import Pattern
from gadserve.constraint.json.schema import Parts, Sub, matches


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
    parts: Parts, names: tuple[str, ...], loose: Looseness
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
    naming = [p["propertyNames"] for p in parts if isinstance(p.get("propertyNames"), dict)]
    shape = next((body_of(sub["pattern"]) for sub in naming if "pattern" in sub), None)
    if listed := next((sub["enum"] for sub in naming if "enum" in sub), None):
        keys = (key for key in listed if isinstance(key, str) and key not in names)
        shape = ex.literals(spellings(key)[0][1:-1] for key in keys)
    for source, subs in kinds:
        yield (None if source is None else body_of(source)) or shape, subs


def _pattern(keyword: str, value: str) -> Pattern | None:
    if keyword == "pattern":
        return Pattern(value)
    return Pattern(f"^({FORMATS[value]})$") if value in FORMATS else None
