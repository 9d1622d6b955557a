"""Seeded random schemas, and texts drawn from their masks."""

import random

from gadserve.checks.base import Sources
from gadserve.checks.gate import JsonReview
from gadserve.checks.plan import CheckPlan
from gadserve.constraint.build import Builder
from gadserve.constraint.masks import Masker
from gadserve.constraint.reader import StringRules
from gadserve.constraint.spec import Trial
from gadserve.errors import Unsatisfiable

from tests.support.toy import VOCABULARY

BUILDER = Builder(VOCABULARY)
KEYS = ["a", "ab", "b", 'q"', "\n"]
PATTERNS = [
    *("^.+$", "^a.b$", "(?s)^.$", r"^\s+$", r"^\S+$", r"^\w+$", r"^\W$", r"^\D$", "^[^a]$", "^a"),
    *("b$", "b|^$", "^(?!a).+$", "^(a|^b)+$", "(a$)b?", r"\ba", "^[a-z]{2,20}$", "^.{0,17}$"),
]
OPTIONS = [None, True, 0, 1, 1.0, -2.5, 1e30, 1e-30, 10**30, "", "a", "ab\n", "é🚀", [1], {"a": 1}]
_LIKED = b'"\\nrtu0016ab ,:]}-.9e'


def random_schema(rng, depth=2):
    def sub():
        return random_schema(rng, depth - 1)

    def some(**makers):
        return {word: make() for word, make in makers.items() if rng.random() < 0.4}

    def one_of(*options):
        return lambda: rng.choice(options)

    def subs():
        return [sub() for _ in range(rng.randint(1, 3))]

    count, bound = one_of(0, 1, 2, 3), one_of(-3, 0, 0.5, 5, 1e30, 1e-30)
    kind = rng.choice(["number", "string", "string", "enum"] + ["array", "object", "mix"] * depth)
    if kind == "number":
        limits = some(minimum=bound, exclusiveMaximum=bound, multipleOf=one_of(2, 0.25, 101))
        return {"type": rng.choice(["integer", "number", ["integer", "null"]])} | limits
    if kind == "string":
        form = one_of("date", "uuid", "ipv4", "time", "email")
        shape = some(pattern=one_of(*PATTERNS), maxLength=count)
        return {"type": "string"} | shape | rng.choice([{}, some(format=form, minLength=count)])
    if kind == "enum":
        return rng.choice([{"enum": rng.choices(OPTIONS, k=3)}, {"const": rng.choice(OPTIONS)}])
    if kind == "array":
        limits = some(minItems=count, maxItems=count, uniqueItems=one_of(True))
        more = rng.choice([{}, some(prefixItems=subs, contains=sub)])
        return {"type": "array", "items": sub()} | limits | more
    if kind == "object":
        properties = {key: sub() for key in rng.sample(KEYS, 2)}
        usual = some(required=lambda: [rng.choice(KEYS)], additionalProperties=sub)
        rare = some(
            patternProperties=lambda: {rng.choice(PATTERNS): sub()},
            propertyNames=lambda: {"pattern": rng.choice(PATTERNS)},
            minProperties=count,
            dependentRequired=lambda: {"a": ["b"]},
        )
        return {"type": "object", "properties": properties} | usual | rng.choice([{}, rare])
    if rng.random() < 0.2:
        return {"if": sub(), "then": sub()} | some(**{"else": sub, "not": sub})
    return {rng.choice(["allOf", "anyOf", "anyOf", "oneOf"]): subs()}


def masker(spec):
    return Masker(BUILDER.build(spec).program, VOCABULARY)


def admitted(spec, *texts):
    encoded = [text if isinstance(text, bytes) else text.encode() for text in texts]
    return [passes for _, passes in BUILDER.admits(Trial(BUILDER.build(spec).program, encoded))]


async def reviewed(schema, text):
    return await JsonReview(CheckPlan(schema, tool=False), Sources())(text.encode(), final=True)


def masked_texts(spec, seed, count=8):
    """Yield whole texts that the mask lets through, by random walks that favour odd spellings."""
    try:
        compiled = masker(spec)
    except Unsatisfiable:
        return
    rng = random.Random(seed)
    for _ in range(count):
        cursor, rules = compiled.start(), StringRules(compiled.slots, {})
        for step in range(rng.choice([3, 10, 30]), -400, -1):
            options = sorted(cursor.state.next_bytes())
            if not options or (step <= 0 and not cursor.state.distance):
                break
            liked = [byte for byte in options if byte in _LIKED]
            piece = bytes([rng.choice(liked if liked and rng.random() < 0.7 else options)])
            piece = piece if step > 0 else cursor.state.closing()[:1]
            if rules.allows(cursor, piece):
                cursor = cursor.advance(piece)
            elif step <= 0:
                break
        if not cursor.state.distance:
            yield cursor.text
