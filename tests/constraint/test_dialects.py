"""Schemas as OpenAPI, Gemini, draft 3 and Pydantic write them."""

import copy
import json
from enum import Enum, IntEnum

import pytest
from gadserve.checks.plan import CheckPlan
from gadserve.constraint.json.schema import Schema
from gadserve.constraint.spec import Spec
from gadserve.errors import InvalidConstraint, Unsatisfiable
from pydantic import BaseModel

from tests.constraint.test_undeclared_keys import Sale
from tests.support.schema_cases import BUILDER, admitted
from tests.support.toy import closed, content, schema_spec, scripted

TEXT, NUMBER, NULLABLE = {"type": "string"}, {"type": "integer"}, {"nullable": True}


def verdicts(source, *values):
    """Whether each value is valid. The mask and the checker must agree on it."""
    schema = Schema(source)
    valid = [schema.accepts(schema.root, value) for value in values]
    assert admitted(schema_spec(source, closed=True), *map(json.dumps, values)) == valid
    return valid


def sorting(source):
    (loose,) = BUILDER.build(schema_spec(source)).loose
    return {e["path"]: e["enforced"] for e in CheckPlan(source, tool=False).under(loose).sorting()}


async def answered(engine, source, texts):
    spec = schema_spec(source, closed=True)
    (choice,) = await engine.answer(scripted(texts), spec, temperature=0)
    return content(choice)


@pytest.mark.parametrize(
    "field",
    [
        TEXT | NULLABLE,
        TEXT | {"x-nullable": True},
        {"type": "STRING", "enum": ["a"]} | NULLABLE,
        {"type": ["string", "null"]} | NULLABLE,
        {"not": {"type": ["null", "number"]}, "type": "string"} | NULLABLE,
        {"$ref": "#/components/schemas/Name"} | NULLABLE,
        {"allOf": [{"$ref": "#/components/schemas/Name"}]} | NULLABLE,
        {"oneOf": [TEXT | NULLABLE, {"type": "array"} | NULLABLE]} | NULLABLE,
        {"anyOf": [TEXT, {"type": "array"}]} | NULLABLE,
        {"$ref": "#/components/schemas/Note"},
    ],
)
@pytest.mark.parametrize("draft", ["2020-12", "draft-04"])
def test_nullable_allows_null(field, draft):
    components = {"schemas": {"Name": {"type": "STRING"}, "Note": TEXT | NULLABLE}}
    schema = closed(v=field) | {"components": components, "$schema": draft}
    assert verdicts(schema, {"v": None}, {"v": "a"}, {"v": 1}) == [True, True, False]


async def test_a_null_that_the_model_means_stays_null(engine):
    text = '{"colour":null}'
    assert await answered(engine, closed(colour=TEXT | NULLABLE), {text: 1}) == text
    assert verdicts({"const": "a"} | NULLABLE, None, "b") == [True, False]
    assert verdicts(TEXT | {"nullable": False}, None) == [False]


def test_a_reference_into_a_nullable_schema_still_finds_its_target():
    schema = closed(a={"allOf": [TEXT]} | NULLABLE, b={"$ref": "#/properties/a/allOf/0"})
    assert verdicts(schema, {"a": None, "b": "x"}, {"a": None, "b": None}) == [True, False]


def test_data_that_looks_like_a_dialect_is_left_alone():
    data = {"type": "STRING", "nullable": True, "required": True, "x_check": {}}
    names = {"type": TEXT, "nullable": True, "required": True, "xcheck": {}, "schema": {}}
    schema = closed(a={"const": data, "default": data}, b={"enum": [data], "examples": [data]})
    schema["properties"] |= names
    assert Schema(schema).root == schema


def test_the_callers_schema_is_not_changed():
    schema = {"type": "OBJECT", "properties": {"a": TEXT | NULLABLE | {"required": True}}}
    before = copy.deepcopy(schema)
    Schema(schema)
    assert schema == before


def test_pointers_lead_into_what_the_caller_wrote():
    field = {"allOf": [{"type": "INTEGER", "not": {}}], "required": True} | NULLABLE
    assert sorting({"properties": {"a": field}}) == {
        "/properties": "mask",
        "/properties/a/required": "mask",
        "/properties/a/nullable": "mask",
        "/properties/a/allOf": "mask",
        "/properties/a/allOf/0/type": "mask",
        "/properties/a/allOf/0/not": "mask",
    }
    with pytest.raises(InvalidConstraint, match="#/properties/1/allOf/0/type:"):
        Schema({"properties": {"1": {"allOf": [{"type": "WHOLE"}]} | NULLABLE}})


def test_types_may_be_in_upper_case():
    fields = {"minutes": {"type": "INTEGER", "format": "int32"}, "tags": {"type": ["Array"]}}
    schema = {"type": "OBJECT", "properties": fields, "propertyOrdering": ["minutes", "tags"]}
    values = {"minutes": 12, "tags": []}, {"minutes": "12"}, []
    assert verdicts(schema, *values) == [True, False, False]


def test_a_property_may_say_that_it_is_required():
    inner = {"type": "object", "required": True, "properties": {"c": {"$ref": "#/$defs/C"}}}
    schema = {
        "$defs": {"C": NUMBER | {"required": True}},
        "properties": {"a": TEXT | {"required": False}, "b": inner},
        "required": False,
    }
    values = {"b": {"c": 1}}, {"a": "x"}, {"b": {}}
    assert verdicts(schema, *values) == [True, False, False]


class Floor(IntEnum):
    FIRST, SECOND = 1, 2


class Wing(Enum):
    EAST, WEST = "east", "west"


class House(BaseModel):
    rooms: dict[Floor, int] = {}
    wings: dict[Wing, int] = {}
    top: Floor = Floor.FIRST


async def test_the_keys_of_a_dict_are_written_as_pydantic_reads_them(engine):
    schema, text = House.model_json_schema(), '{"rooms":{"1":4,"2":3},"top":2}'
    answer = await answered(engine, schema, {'{"rooms":{"1":4,"2":3,"3":0}}': 9, text: 1})
    assert House.model_validate_json(answer).rooms == {1: 4, 2: 3}
    values = {"rooms": {"3": 1}}, {"top": "1"}, {"wings": {"up": 1}}, {"wings": {"east": 1}}
    assert verdicts(schema, *values) == [False, False, False, True]
    assert verdicts({"propertyNames": NUMBER}, {"-12": 0}, {"a": 0}) == [True, False]


async def test_a_tag_with_a_default_is_written_and_no_key_is_invented(engine):
    wanted = '{"paid":{"kind":"card","brand":"Visa"}}'
    texts = {'{"paid":{"brand":"Visa","card_number":4}}': 9, wanted: 1}
    assert await answered(engine, Sale.model_json_schema(), texts) == wanted


@pytest.mark.parametrize(
    ("mapping", "cat", "dog"),
    [({}, "Cat", "Dog"), ({"c": "#/$defs/Cat", "d": "Dog"}, "c", "d")],
)
@pytest.mark.parametrize("listed", [False, True])
def test_a_discriminator_ties_each_tag_to_its_branch(mapping, cat, dog, listed):
    pet = {
        "type": "object",
        "properties": {"kind": TEXT | ({"enum": [cat, dog]} if listed else {})},
    }
    definitions = {
        name: {"allOf": [{"$ref": "#/$defs/Pet"}, {"properties": {"says": {"const": says}}}]}
        for name, says in (("Cat", "miaow"), ("Dog", "woof"))
    }
    schema = {
        "$defs": definitions | {"Pet": pet},
        "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
        "discriminator": {"propertyName": "kind", "mapping": mapping},
    }
    values = {"kind": cat}, {"kind": dog, "says": "woof"}, {"kind": cat, "says": "woof"}
    assert verdicts(schema, *values, {"kind": "x"}) == [True, True, False, False]


@pytest.mark.parametrize(
    "word", ["x_check", "xcheck", "x-checks", "X-Check", "xCheck", "x-chekc", "x–check", "check"]
)
def test_a_misspelt_check_is_refused(word):
    with pytest.raises(InvalidConstraint, match=f"#/properties/a has '{word}'.*x-check"):
        BUILDER.build(schema_spec(closed(a=NUMBER | {word: {"rule": "self > 1"}})))


@pytest.mark.parametrize(
    "wrapper",
    [
        {"name": "out", "schema": TEXT, "strict": True},
        {"schema": TEXT},
        {"type": "json_schema", "json_schema": {"name": "out", "schema": TEXT}},
        {"name": "f", "parameters": TEXT},
        {"name": "f", "input_schema": TEXT},
        closed(a={"name": "out", "schema": TEXT}),
    ],
)
def test_a_wrapper_in_the_place_of_a_schema_is_refused(wrapper):
    with pytest.raises(InvalidConstraint, match="is a wrapper"):
        BUILDER.build(schema_spec(wrapper))


def test_other_unknown_keywords_stay_annotations():
    schema = closed(a=TEXT) | {"name": "a", "schema": {}, "x-checked": {}, "check": True}
    assert verdicts(schema, {"a": ""}) == [True]


@pytest.mark.parametrize("odd", [None, 1, "x", [], [[]], [{}], {}, {"propertyName": "a"}])
def test_any_value_of_a_dialects_keyword_is_read_or_refused(odd):
    words = "type", "enum", "required", "properties", "propertyNames", "discriminator", "oneOf"
    for word in (*words, "$ref", "allOf", "$defs"):
        field = {"required": True, "oneOf": [{"$ref": "#"}], **NULLABLE, word: odd}
        try:
            Schema({"properties": {"a": field}, "propertyNames": {word: odd}})
        except InvalidConstraint as refusal:
            assert "#" in str(refusal)


@pytest.mark.parametrize(
    "field", [{"type": "whole"}, {"x-check": {"rule": "("}}, NUMBER | {"minimum": 2, "maximum": 1}]
)
async def test_a_malformed_tool_is_named(engine, field):
    tools = {"light_on": closed(room=TEXT | {"required": True}), "dim": closed(level=field)}
    calls = [
        {"begin": f"<f={name}>", "schema": each, "end": "</f>"} for name, each in tools.items()
    ]
    spec = Spec("structural_tag", json.dumps({"triggers": ["<f"], "structures": calls}), tools=True)
    named = r"The tool 'dim': .*#/properties/level"
    with pytest.raises((InvalidConstraint, Unsatisfiable), match=named) as refusal:
        await engine.constraints.get_for_tools(spec, "test", tools)
    assert refusal.value.param == "tools"
