"""A relaxed spec holds each value to its type alone."""

import json
import random

import pytest
from gadserve.constraint.spec import Spec

from tests.support.schema_cases import admitted, masked_texts, random_schema
from tests.support.toy import closed, schema_spec


@pytest.mark.parametrize("seed", range(4))
def test_the_relaxed_mask_takes_all_that_the_strict_one_does(seed):
    rng = random.Random(seed)
    for _ in range(40):
        schema, shut = random_schema(rng), rng.random() < 0.5
        if texts := list(masked_texts(schema_spec(schema, closed=shut), seed)):
            relaxed = schema_spec(schema, closed=shut, relaxed=True)
            assert all(admitted(relaxed, *texts)), (schema, texts)


@pytest.mark.parametrize(
    ("schema", "meant", "wrong"),
    [
        ({"type": "integer", "maximum": 100, "multipleOf": 5}, "250.5", '"250"'),
        ({"type": "integer", "minimum": 5}, str(10**24 + 1), "true"),
        ({"const": 1e-40}, "0." + "0" * 39 + "1", "null"),
        ({"type": "string", "pattern": "^[0-9]{4}$", "maxLength": 4}, '"10437"', "10437"),
        ({"enum": ["USD", None]}, '"GBP"', "1"),
        ({"type": "string", "enum": ["USD", 1]}, '"GBP"', "1"),
        ({"items": {"enum": [1]}, "uniqueItems": True, "maxItems": 1}, "[2,2]", '["a"]'),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, '"c"', "1"),
        ({"type": "number", "not": {"minimum": 3}}, "1", '"a"'),
        (closed(pattern={"const": 1}, enum={"const": 1}), '{"pattern":2,"enum":3}', '{"enum":3}'),
        (
            closed(a={"oneOf": [{"const": 1}]}, b={"$ref": "#/properties/a/oneOf/0"}),
            '{"a":2,"b":3}',
            '{"b":3,"a":2}',
        ),
        ({"type": "array", "items": {"$ref": "#"}, "maxItems": 1}, "[[],[[],[]]]", "[1]"),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/n"}
            | {"definitions": {"n": {"const": 1}}},
            "2",
            "[]",
        ),
    ],
)
def test_only_types_and_structure_remain(schema, meant, wrong):
    assert admitted(schema_spec(schema, relaxed=True), meant, wrong) == [True, False]


@pytest.mark.parametrize(
    ("style", "text"),
    [("json", '<f>{"n": %s}</f>'), ("qwen_xml", "<f><parameter=n>%s</parameter></f>")],
)
@pytest.mark.parametrize("relaxed", [False, True])
def test_the_schemas_of_a_tag_are_relaxed_in_any_style(style, text, relaxed):
    schema = closed(n={"$ref": "#/$defs/n"}) | {"$defs": {"n": {"type": "integer", "maximum": 100}}}
    content = {"type": "json_schema", "json_schema": schema, "style": style}
    form = {"type": "tag", "begin": "<f>", "content": content, "end": "</f>"}
    source = json.dumps({"type": "structural_tag", "format": form})
    spec = Spec("structural_tag", source, relaxed=relaxed)
    assert admitted(spec, text % 100, text % 250, text % "true") == [True, relaxed, False]
    # No probe can read a call that is not JSON, so there the checker alone holds the bound.
    call = Spec("structural_tag", source, tools=True)
    assert admitted(call, text % 250) == [style != "json"]
