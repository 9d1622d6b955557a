"""An object gets no undeclared keys, unless its schema or the request asks for them."""

import json
from typing import Literal

import pytest
from gadserve.constraint.spec import Spec
from gadserve.errors import ApiError
from gadserve.request.options import Options
from gadserve.request.parsed import ParsedRequest
from gadserve.request.specs import spec_of
from pydantic import BaseModel, Field
from vllm.config import StructuredOutputsConfig
from vllm.sampling_params import StructuredOutputsParams

from tests.support.schema_cases import admitted
from tests.support.toy import schema_spec

NUMBER = {"type": "integer"}
A = {"type": "object", "properties": {"a": NUMBER}}
NEEDS_B = {"properties": {"b": NUMBER}, "required": ["b"]}
HAS_A = {"required": ["a"]}


class Card(BaseModel):
    kind: Literal["card"] = "card"
    brand: str


class Coin(BaseModel):
    kind: Literal["coin"] = "coin"
    cents: int


class Sale(BaseModel):
    paid: Card | Coin = Field(discriminator="kind")


class Untagged(BaseModel):
    paid: Card | Coin


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        A | {"additionalProperties": True},
        A | {"additionalProperties": NUMBER},
        A | {"patternProperties": {"^z": NUMBER}},
        A | {"unevaluatedProperties": NUMBER},
        A | {"minProperties": 2},
        A | {"if": HAS_A, "then": {"minProperties": 2}},
        {"allOf": [A, {"additionalProperties": True}]},
    ],
)
def test_these_stay_open(schema):
    assert admitted(schema_spec(schema, closed=True), '{"a":1,"z":2}') == [True]


@pytest.mark.parametrize(
    "more",
    [
        {"required": ["b"]},
        {"allOf": [NEEDS_B], "unevaluatedProperties": False},
        {"dependentRequired": {"a": ["b"]}, "minProperties": 2},
        {"dependencies": {"a": ["b"]}},
        {"dependentSchemas": {"a": NEEDS_B}},
        {"if": HAS_A, "then": NEEDS_B},
        {"if": {"not": HAS_A}, "else": NEEDS_B},
        {"if": {"properties": {"b": {"const": 1}}}, "then": HAS_A},
    ],
)
def test_a_key_that_is_declared_elsewhere_may_come(more):
    spec = schema_spec(A | more, closed=True)
    assert admitted(spec, '{"a":1,"b":2}', '{"a":1,"b":2,"z":3}') == [True, False]


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"anyOf": [A | HAS_A, NEEDS_B]}, '{"a":1,"b":2%s}'),
        (
            {"properties": {"o": A}, "if": True, "then": {"properties": {"o": NEEDS_B}}},
            '{"o":{"a":1,"b":2%s}}',
        ),
        ({"items": A, "contains": NEEDS_B}, '[{"a":1,"b":2%s}]'),
    ],
)
def test_siblings_and_conditions_above_declare_keys_too(schema, text):
    assert admitted(schema_spec(schema, closed=True), text % "", text % ',"z":3') == [True, False]


@pytest.mark.parametrize("relaxed", [False, True])
@pytest.mark.parametrize("model", [Sale, Untagged])
def test_the_members_of_a_tagged_union_keep_to_their_own_keys(model, relaxed):
    spec = schema_spec(model.model_json_schema(), closed=True, relaxed=relaxed)
    card = {"kind": "card", "brand": "Visa"}
    payments = [card, card | {"card_number": 4}, card | {"cents": 4}, {"brand": "Visa"}]
    texts = [json.dumps({"paid": each}) for each in payments]
    assert admitted(spec, *texts) == [True, False, False, model is Untagged]


@pytest.mark.parametrize("shut", [False, True])
def test_a_style_that_xgrammar_lowers_is_opened_too(shut):
    form = {"type": "json_schema", "json_schema": A | HAS_A, "style": "qwen_xml"}
    source = json.dumps({"type": "structural_tag", "format": form})
    text = "<parameter=a>1</parameter><parameter=z>2</parameter>"
    assert admitted(Spec("structural_tag", source, closed=shut, tools=True), text) == [not shut]


def test_a_request_is_closed_unless_it_says_open_objects():
    config = StructuredOutputsConfig()
    given, opening = StructuredOutputsParams(json=A), ParsedRequest(Options(open_objects=True))
    assert spec_of(given, ParsedRequest(), config).closed
    assert not spec_of(given, opening, config).closed
    given.disable_additional_properties = True
    with pytest.raises(ApiError, match="disable_additional_properties") as refusal:
        spec_of(given, opening, config)
    assert refusal.value.param == "open_objects"
