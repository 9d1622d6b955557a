"""What lowering says is in the mask, the mask holds. Streams rely on it."""

import json
import random

import pytest
from gadserve.checks.base import Sources
from gadserve.checks.gate import JsonReview
from gadserve.checks.plan import CheckPlan
from gadserve.constraint.json.document import parse
from gadserve.constraint.json.schema import Schema

from tests.support.schema_cases import BUILDER, PATTERNS, admitted, masked_texts, random_schema
from tests.support.toy import VOCABULARY, closed, content, schema_spec, scripted


def plan_of(schema, **options):
    (loose,) = BUILDER.build(schema_spec(schema, **options)).loose
    return CheckPlan(json.loads(json.dumps(schema)), tool=False).under(loose)


def checked(schema):
    return {each["path"] for each in plan_of(schema).sorting() if each["enforced"] == "checker"}


def only_the_mask(plan):
    """The schema without the keywords that are left to the checker."""
    paths = {each["path"] for each in plan.sorting() if each["enforced"] == "checker"}
    copy = Schema(json.loads(json.dumps(plan.schema.root)))
    for sub in copy.subschemas:
        for word in [word for word in sub if f"{copy.pointer(sub)}/{word}" in paths]:
            del sub[word]
    return Schema(copy.root)


async def sends_what_fails(plan, text):
    """Whether a stream would have sent the whole of an invalid value before refusing it."""
    review, sent = JsonReview(plan, Sources()), 0
    for end in range(1, len(text) + 1):
        outcome = await review(text[:end], final=False)
        if outcome.failures:
            break
        sent = max(sent, min(end, outcome.hold))
    else:
        outcome = await review(text, final=True)
    return any(failure.end <= sent for failure in outcome.failures)


@pytest.mark.parametrize("seed", range(6))
async def test_what_is_said_to_be_in_the_mask_the_mask_rejects(seed):
    rng = random.Random(seed)
    for _ in range(40):
        schema, shut = random_schema(rng), rng.random() < 0.5
        if texts := set(masked_texts(schema_spec(schema, closed=shut), seed, count=12)):
            plan = plan_of(schema, closed=shut)
            promised = only_the_mask(plan)
            for text in texts:
                assert promised.accepts(promised.root, parse(text)), (schema, text)
                assert not await sends_what_fails(plan, text), (schema, text)


@pytest.mark.parametrize("pattern", [*PATTERNS, r"^\<a$", "^[a[b]]$", "(?s)^(?-s:.)$", r"^\[[a]$"])
def test_a_pattern_in_the_mask_means_what_it_does_to_the_validator(pattern):
    schema = Schema({"type": "string", "pattern": pattern})
    letters = ["", *"ab0_ \n\r\x1c\x85\xa0é٣\u2028\ufeff<[]"]
    values = [first + second for first in letters for second in letters] + ["a\nb", "a-b"]
    passed = admitted(
        schema_spec(schema.root), *(json.dumps(v, ensure_ascii=False) for v in values)
    )
    valid = [schema.accepts(schema.root, value) for value in values]
    assert checked(schema.root) or passed == valid


SHORT = {"type": "string", "maxLength": 1}
SPLITS = [{"anyOf": [{"required": [f"{c}{i}"]} for i in range(17)]} for c in "ab"]


@pytest.mark.parametrize(
    ("schema", "loose"),
    [
        ({"pattern": "^.+$"}, []),
        ({"allOf": [{"pattern": "^a"}, {"pattern": "b$"}]}, ["/allOf/1/pattern"]),
        ({"pattern": "^2", "format": "date"}, ["/format"]),
        ({"allOf": [{"pattern": "^a"}, {"maxLength": 3}]}, ["/allOf/0/pattern"]),
        ({"anyOf": [SHORT, {"type": "null"}]}, []),
        ({"anyOf": [SHORT, {"pattern": "^aaa$"}]}, ["/anyOf/0/maxLength"]),
        ({"items": {"enum": [1, 2]}, "uniqueItems": True}, []),
        ({"items": {"enum": [1, 1.0]}, "uniqueItems": True}, ["/uniqueItems"]),
        ({"enum": [2, 3], "multipleOf": 2, "not": {"const": 4}}, []),
        ({"not": {"type": "null"}}, ["/not", "/not/type"]),
        ({"properties": {"a": SHORT}, "additionalProperties": True}, []),
        (
            {"properties": {"a": {"type": "null"}}, "propertyNames": {"pattern": "^a"}},
            ["/properties", "/properties/a/type", "/propertyNames", "/propertyNames/pattern"],
        ),
        ({"$schema": "draft-07", "contentMediaType": "application/json"}, ["/contentMediaType"]),
        (
            {"type": "object", "allOf": SPLITS},
            ["/allOf/1/anyOf", *(f"/allOf/1/anyOf/{i}/required" for i in range(17))],
        ),
        ({"maximum": 1, "minLength": 1, "x-check": {}}, []),
        ({"maximum": 1, "x-check": {"on_fail": "report"}}, ["/maximum", "/x-check/on_fail"]),
    ],
)
def test_what_is_left_loose(schema, loose):
    assert checked(schema) == set(loose)


def test_an_escape_does_not_make_a_declared_key_an_extra_one():
    spec = schema_spec({"properties": {"a": {"type": "null"}, "\n": {"type": "null"}}})
    texts = [r'{"\u0061":1}', r'{"\n":1}', r'{"\u000A":1}', r'{"\t":1}', r'{"a\u00e9":1}']
    assert admitted(spec, *texts) == [False, False, False, True, True]


@pytest.mark.parametrize(
    "field",
    [{"pattern": "^.+$"}, {"allOf": [{"pattern": "^a"}, {"pattern": "^[a-z]+$"}]}],
)
async def test_a_stream_gives_what_the_whole_answer_does(engine, field):
    model, sent = scripted({r'{"k":"a\nb"}': 9, '{"k":"ab"}': 1}), []
    spec = schema_spec(closed(k={"type": "string"} | field))
    (whole,) = await engine.answer(model, spec, temperature=0)
    (live,) = await engine.answer(model, spec, temperature=0, send=lambda _, new: sent.extend(new))
    assert content(live) == content(whole) != r'{"k":"a\nb"}'
    assert live.candidate.text.startswith(VOCABULARY.text(node.step.token for node in sent))
