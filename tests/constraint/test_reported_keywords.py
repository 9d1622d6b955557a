"""`on_fail: report` on a schema's own keywords."""

import json
import random

import pytest
from gadserve.answer.compiled import CompiledRequest
from gadserve.constraint.json.document import parse
from gadserve.constraint.json.schema import Schema
from gadserve.constraint.spec import Spec
from gadserve.request.parsed import ParsedRequest, Tools

from tests.support.schema_cases import admitted, masked_texts, random_schema, reviewed
from tests.support.toy import closed, content, schema_spec, scripted

REPORT = {"x-check": {"on_fail": "report"}}
SMALL = {"type": "integer", "maximum": 100}
SHARED = closed(a={"$ref": "#/$defs/n"} | REPORT, b={"$ref": "#/$defs/n"}) | {"$defs": {"n": SMALL}}
PETS = [closed(kind={"const": kind}, n=SMALL | REPORT) for kind in ("cat", "dog")]


@pytest.mark.parametrize(
    ("schema", "text", "paths"),
    [
        (closed(n=SMALL | REPORT), '{"n":100}', []),
        (closed(n=SMALL | REPORT), '{"n":250}', ["/n"]),
        (closed(n=SMALL | REPORT), '{"n":250.5}', ["/n", "/n"]),
        (closed(n={"anyOf": [SMALL, {"type": "null"}]} | REPORT), '{"n":250}', ["/n"]),
        (closed(n={"anyOf": [SMALL, {"type": "null"}]} | REPORT), '{"n":null}', []),
        ({"anyOf": [closed(n=SMALL | REPORT), {"type": "null"}]}, '{"n":250}', ["/n"]),
        ({"oneOf": PETS}, '{"kind":"dog","n":250}', ["/n"]),
        ({"oneOf": PETS} | REPORT, '{"kind":"dog","n":1}', []),
        ({"oneOf": [{"const": 1} | REPORT, {"const": 2}]}, "2", []),
        ({"anyOf": [{"const": 1}, {"const": 2}]} | REPORT, "3", ["", ""]),
        (SHARED, '{"a":250,"b":1}', ["/a"]),
        ({"items": {"enum": ["a"]}, "uniqueItems": True} | REPORT, '["b","b"]', ["", "/0", "/1"]),
        (closed(s={"pattern": "^a$", "format": "date"}) | REPORT, '{"s":"b"}', ["/s", "/s"]),
        ({"$schema": "draft-04", "maximum": 1, "exclusiveMaximum": True} | REPORT, "1", [""]),
    ],
)
@pytest.mark.parametrize("send", [None, lambda *_: None])
async def test_the_value_comes_back_as_written(engine, schema, text, paths, send):
    model = scripted({text: 1})
    (choice,) = await engine.answer(model, schema_spec(schema), temperature=0, send=send)
    found = sorted((v["path"], v["check"]) for v in choice.report["verification"]["violations"])
    assert (content(choice), choice.attempts) == (text, 1)
    assert found == [(path, "schema") for path in paths]


@pytest.mark.parametrize(
    ("schema", "text", "masked"),
    [
        (closed(n=SMALL | REPORT), '{"n":"250"}', True),
        (closed(n=SMALL) | REPORT, "{}", True),
        (SHARED, '{"a":1,"b":250}', True),
        (
            closed(a=closed(n=SMALL) | REPORT, b={"$ref": "#/properties/a/properties/n"}),
            '{"a":{"n":1},"b":250}',
            True,
        ),
        ({"oneOf": [SMALL | REPORT, {"type": "number"}]}, "1", False),
    ],
)
async def test_types_structure_and_other_places_still_hold(schema, text, masked):
    assert admitted(schema_spec(schema), text) == [not masked]
    assert (await reviewed(schema, text)).failures


async def test_a_branch_that_only_reports_excuses_one_that_fails():
    false = {"rule": "false"}
    schema = {"anyOf": [{"x-check": false}, {"x-check": false | REPORT["x-check"]}]}
    outcome = await reviewed(schema, "1")
    assert (len(outcome.failures), len(outcome.reported)) == (0, 1)


async def test_a_document_has_violations_exactly_where_it_is_invalid():
    rng = random.Random(0)
    for _ in range(80):
        plain = Schema(schema := random_schema(rng))
        for text in masked_texts(schema_spec(schema | REPORT), 0):
            outcome = await reviewed(schema | REPORT, text.decode())
            assert bool(outcome.violations) != plain.accepts(plain.root, parse(text)), (
                schema,
                text,
            )


@pytest.mark.parametrize(
    ("style", "text"), [("json", '{"n": 250}'), ("qwen_xml", "<parameter=n>250</parameter>")]
)
async def test_tool_arguments_report_too(engine, style, text):
    schema = closed(n=SMALL | REPORT)
    form = {"type": "json_schema", "json_schema": schema, "style": style}
    spec = Spec(
        "structural_tag", json.dumps({"type": "structural_tag", "format": form}), tools=True
    )
    tools = Tools({"f": schema}, True, None, lambda _: [("f", '{"n": 250}')])
    compiled = await CompiledRequest.prepare(
        ParsedRequest(label="test", tools=tools), spec, engine.constraints
    )
    outcome = await compiled.review()(text.encode(), final=True)
    assert admitted(spec, text) == [True]
    assert (outcome.failures, [v.path for v in outcome.reported]) == ([], ["/n"])
