"""Arithmetic in checks, Pydantic's decimals, and checks that can never hold."""

import json
from decimal import Decimal
from typing import Annotated

import pytest
from gadserve import Equals, Rule, Sum
from gadserve.errors import InvalidConstraint
from pydantic import BaseModel

from tests.support.schema_cases import reviewed
from tests.support.toy import closed, schema_spec

NUMBER, TEXT = {"type": "number"}, {"type": "string"}


@pytest.mark.parametrize(
    ("rule", "value", "holds"),
    [
        ("self == parent.t / parent.n", 3.5, True),
        ("self == parent.t / parent.n", 3, False),
        ("self == parent.t % parent.n && -7 % 2 == -1 && 7.5 % 2 == 1.5", 1, True),
        ("self == [5, 6, 7][(parent.t - 3) / parent.n]", 7, True),
        ("self == [5, 6, 7][parent.n * 0.5]", 6, True),
        ("self == [5, 6, 7][int(3 / 2)]", 6, True),
        ("self == [5, 6, 7][3 / 2]", 6, False),
        ("self < parent.t / 0", 1, False),
        ("self < 0.0 / 0 || self < 1 % 0 || self == 1", 1, True),
        ("self in [3, 4] && !(self in [5])", 3.0, True),
        ("parent.absent != null", 1, False),
    ],
)
async def test_numbers_in_a_rule(rule, value, holds):
    schema = {"properties": {"x": {"x-check": {"rule": rule}}}}
    outcome = await reviewed(schema, json.dumps({"t": 7, "n": 2, "x": value}))
    assert bool(outcome.failures) != holds


class Line(BaseModel):
    price: Decimal | None


class Invoice(BaseModel):
    lines: list[Line]
    tax: Annotated[Decimal, Rule("-self < 0 && self < parent.net && self in [9, 9.5]")]
    net: Annotated[Decimal, Sum("$.lines[*].price")]
    gross: Annotated[Decimal, Rule("self == parent.net + parent.tax")]
    paid: Annotated[Decimal, Equals("$.gross")]
    zip: Annotated[str, Rule("self + self == '0101' && self != '1' && self.size() == 2")]


INVOICE = {"lines": [{"price": "10.10"}, {"price": 0.2}, {"price": None}], "tax": "9.50"} | {
    "net": "10.30",
    "gross": "19.8",
    "paid": "19.80",
    "zip": "01",
}


@pytest.mark.parametrize(
    ("changed", "failing"),
    [
        ({}, []),
        ({"gross": 19.8, "tax": 9.5}, []),
        ({"gross": "19.81", "paid": 19.81}, ["/gross"]),
        ({"lines": [{"price": "10.31"}]}, ["/net"]),
        ({"lines": [{"price": "NaN"}]}, ["/net"]),
        ({"zip": "1"}, ["/zip"]),
    ],
)
async def test_checks_read_decimal_strings(changed, failing):
    outcome = await reviewed(Invoice.model_json_schema(), json.dumps(INVOICE | changed))
    assert [violation.path for violation in outcome.violations] == failing


async def test_a_plain_string_is_a_number_beside_one():
    schema = closed(a=TEXT, x=TEXT | {"x-check": {"rule": "self > 9 && self * parent.a == 21"}})
    assert not (await reviewed(schema, '{"a":"2","x":"10.5"}')).failures


def order(check, kind="number", **more):
    line = {"type": "object", "properties": {"price": NUMBER, "done": {"type": "boolean"}}}
    properties = {
        "lines": {
            "type": "array",
            "items": {"anyOf": [{"$ref": "#/$defs/line"}, {"type": "null"}]},
        },
        "notes": {"type": "object"},
        "x": {"anyOf": [{"type": kind}, {"type": "null"}], "x-check": check},
    }
    return {"type": "object", "properties": properties, "$defs": {"line": line}} | more


@pytest.mark.parametrize(
    "schema",
    [
        order({"sum": "$.line[*].price"}),
        order({"sum": "$.lines[*].cost"}),
        order({"sum": "$.lines.price"}),
        order({"sum": "$.lines[*].done"}),
        order({"sum": "$.lines[*]"}),
        order({"sum": "$.lines..cost"}),
        order({"sum": "$.lines[*].price", "minus": "$.rebate"}),
        order({"sum": "$.lines[*].price"}, "object"),
        order({"equals": "$.nope"}),
        order({"equals": "$.lines[0].done"}),
        order({"quote": {"of": "text"}}, "boolean"),
        order({"quote": {"of": "text", "by": "source"}}, "string"),
        order({"language": {"name": "python"}}, "boolean"),
        order({"rule": "self > 0 && self < parent.nope"}),
        order({"rule": "size(root.lines[0].cost) > 0", "on_fail": "report"}),
        order({"rule": "self.nope > 0 || parent['nope'].all(i, i)"}),
        order({"rule": "parent.nope != null"}),
    ],
)
async def test_a_check_that_can_never_hold_is_refused(engine, schema):
    with pytest.raises(InvalidConstraint, match=r"#/properties/x/x-check/\w+ can never hold"):
        await engine.constraints.get(schema_spec(schema, closed=True), "test")


READS_B = {"rule": "self == parent.b"}
SHARED = {"$ref": "#/$defs/n"}


@pytest.mark.parametrize(
    "schema",
    [
        order({"sum": "$.lines[?@.done == true].price"}),
        order({"sum": "$..price"}, "string"),
        order({"sum": "$.notes.anything[-1]"}),
        order({"equals": "$['lines', 'nope'][0:1].*"}),
        order({"rule": "!has(parent.nope) || parent.nope > 0"}),
        order({"rule": "has(parent.nope) ? parent.nope > 0 : true"}),
        order({"rule": "!(parent.nope > 0 && false)"}),
        order({"rule": "parent.lines.all(self, self.price > 0) && context.a.b"}),
        order({"rule": "parent.lines[0].price > root['notes'].a"}),
        order(READS_B, additionalProperties=True),
        order(READS_B, required=["b"]),
        order(READS_B, allOf=[{"properties": {"b": NUMBER}}]),
        order(READS_B, dependentRequired={"x": ["b"]}),
        order(READS_B, **{"if": True, "then": {"properties": {"b": NUMBER}}}),
        closed(b=NUMBER, rows={"items": {"items": {"x-check": READS_B}}}),
        closed(b=NUMBER, x=SHARED, o=closed(x=SHARED)) | {"$defs": {"n": {"x-check": READS_B}}},
        {"items": NUMBER | {"x-check": {"equals": "$[0]"}}},
        {"properties": {"b": NUMBER, "next": {"$ref": "#"}}, "x-check": {"sum": "$..b"}},
    ],
)
async def test_a_check_that_can_hold_is_not(engine, schema):
    await engine.constraints.get(schema_spec(schema, closed=True), "test")


async def test_open_objects_may_hold_any_name(engine):
    await engine.constraints.get(schema_spec(order(READS_B), closed=False), "test")
    with pytest.raises(InvalidConstraint, match="never hold"):
        await engine.constraints.plan(order(READS_B, additionalProperties=False), tool=True)
