"""Grammars, the tracker and the masks, with no model."""

import asyncio
import json
import random
from decimal import Decimal

import jsonschema
import numpy as np
import pytest
import xgrammar as xgr
from gadserve import limits
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.samples import judge_texts, sorting
from gadserve.constraint.build import Builder
from gadserve.constraint.json.document import Document, parse
from gadserve.constraint.masks import Masker, Matcher
from gadserve.constraint.reader import StringRules
from gadserve.constraint.spec import Spec, Trial
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import InvalidConstraint, LimitExceeded, Unsatisfiable
from gadserve.request.parsed import ParsedRequest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.conftest import shared_records
from tests.support.paths import SHARED
from tests.support.sources import quoting_rules
from tests.support.toy import END, TOKENS, VOCABULARY, choice_spec, closed, schema_spec

quick = settings(
    derandomize=True,
    deadline=None,
    max_examples=150,
    database=None,
    suppress_health_check=list(HealthCheck),
)
BUILDER = Builder(VOCABULARY)


def masker(spec):
    return Masker(BUILDER.build(spec).program, VOCABULARY)


async def judge(engine, spec, *texts):
    compiled = await CompiledRequest.prepare(ParsedRequest(label="test"), spec, engine.constraints)
    results = await judge_texts(compiled, list(texts), engine.constraints.sandbox)
    return [(result["grammar"], result["checker"]) for result in results]


@pytest.mark.parametrize("case", shared_records("cases/instances.jsonl"))
async def test_reported_schemas(engine, case):
    good, bad = await judge(engine, schema_spec(case["schema"]), case["good"], case["bad"] or "x")
    assert (good, bad[1]) == ((True, True), False)


async def test_the_json_schema_test_suite_lets_nothing_invalid_out(engine):
    if not (folder := SHARED / "data/json-schema-test-suite").exists():
        pytest.skip("../shared/data is absent")
    valid = []
    for name in ("required.jsonl", "format.jsonl"):
        for group in map(json.loads, (folder / name).read_text().split("\n")[:-1]):
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in group["tests"]]
            try:
                results = await judge(engine, schema_spec(group["schema"]), *texts)
            except Unsatisfiable:
                results = [(False, False)] * len(texts)
            for test, result in zip(group["tests"], results, strict=True):
                assert test["valid"] or not all(result), group["description"]
                valid += [all(result)] * test["valid"]
    assert np.mean(valid) > 0.97


keys = st.sampled_from(["a", "ab", "b", 'q"é'])
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-12, 12)
    | st.sampled_from([0.5, -1.25, "", "a", "ab\n", "é🚀"])
)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=2), max_leaves=5
)
counts = st.integers(0, 3)


def keywords(**options):
    return st.fixed_dictionaries({}, optional=options)


leaves = st.one_of(
    st.booleans(),
    st.builds(
        lambda options: {"enum": options}, st.lists(scalars, min_size=1, max_size=3, unique_by=repr)
    ),
    keywords(
        type=st.sampled_from(["integer", "number"]),
        minimum=st.integers(-9, 9),
        exclusiveMaximum=st.sampled_from([-2, 0.5, 11]),
        multipleOf=st.sampled_from([2, 0.25]),
    ),
    keywords(
        type=st.just("string"),
        minLength=counts,
        maxLength=counts,
        pattern=st.sampled_from(["^a", "b|^$", "^(?!a).+$"]),
    ),
)
schemas = st.recursive(
    leaves,
    lambda sub: st.one_of(
        keywords(
            type=st.just("array"),
            items=sub,
            prefixItems=st.lists(sub, min_size=1, max_size=2),
            minItems=counts,
            maxItems=counts,
            uniqueItems=st.booleans(),
        ),
        keywords(
            type=st.just("object"),
            properties=st.dictionaries(keys, sub, max_size=2),
            required=st.lists(keys, max_size=1),
            additionalProperties=sub,
            minProperties=counts,
            maxProperties=counts,
        ),
        st.dictionaries(
            st.sampled_from(["allOf", "anyOf", "oneOf"]),
            st.lists(sub, min_size=1, max_size=2),
            max_size=2,
        ),
        keywords(**dict.fromkeys(("if", "then", "else", "not"), sub)),
    ),
    max_leaves=4,
)


def orders(value):
    """The value with the keys of its objects in each order. They have at most two."""
    if isinstance(value, dict | list):
        rows = [[]]
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            rows = [[*row, (key, each)] for row in rows for each in orders(item)]
        if isinstance(value, list):
            return [[item for _, item in row] for row in rows]
        return [dict(pairs) for row in rows for pairs in (row, row[::-1])]
    return [value]


@quick
@given(schemas, st.lists(values, min_size=10, max_size=20))
def test_the_mask_blocks_no_valid_value(schema, instances):
    valid = [*filter(jsonschema.Draft202012Validator(schema).is_valid, instances)]
    try:
        program = BUILDER.build(schema_spec(schema)).program
    except Unsatisfiable:
        assert not valid
        return
    for value in valid:
        texts = [json.dumps(each, ensure_ascii=False).encode() for each in orders(value)]
        assert (True, True) in BUILDER.admits(Trial(program, texts)), value


@quick
@given(schemas, st.integers(0, 99))
def test_masks_agree_with_the_tracker_and_every_closing_is_shortest(schema, seed):
    try:
        compiled = masker(schema_spec(schema))
    except Unsatisfiable:
        return
    cursor, matcher, tokens, rng = (
        compiled.start(),
        Matcher(compiled),
        [],
        random.Random(seed),
    )
    for _ in range(12):
        state = cursor.state
        allowed = np.flatnonzero(compiled.mask(state, matcher, tokens, []).unpacked(VOCABULARY))
        expected = [t for t in range(END - 1) if state.after(TOKENS[t])]
        assert [t for t in allowed if t < 128 or t > 255] == [
            t for t in expected if t < 128 or t > 255
        ] + [END] * (not state.distance)
        closing = state.closing()
        assert len(closing) == state.distance
        assert compiled.accepts(cursor.text + closing)
        parse(cursor.text + closing)
        if not expected:
            break
        assert state.distance <= 1 + min(
            state.after(bytes([b])).distance for b in state.next_bytes()
        )
        tokens.append(rng.choice(expected))
        cursor = cursor.advance(TOKENS[tokens[-1]])


decimals = st.decimals(-120, 120, places=2).map(
    lambda number: Decimal(f"{number.normalize() + 0:f}")
)


@quick
@given(
    decimals,
    decimals,
    st.booleans(),
    st.sampled_from([None, 0.25, 3]),
    st.lists(decimals, max_size=20),
)
def test_number_bounds_are_exact(low, width, strict, step, numbers):
    high = low + abs(width) + 4
    schema = {
        "type": "number",
        "exclusiveMinimum" if strict else "minimum": float(low),
        "maximum": float(high),
    }
    compiled = masker(schema_spec(schema | ({"multipleOf": step} if step else {})))
    for number in [*numbers, low, high, low + Decimal("0.01"), high + Decimal("0.01")]:
        fits = (low < number if strict else low <= number) and number <= high
        fits &= not step or number % Decimal(str(step)) == 0
        assert compiled.accepts(f"{number + 0:f}".encode()) == fits, number


@quick
@given(values, st.sampled_from([None, 2]), st.booleans(), st.integers(1, 7))
def test_the_scanner_reads_a_text_in_pieces_as_json_does(value, indent, ascii_only, piece):
    text, document = json.dumps(value, indent=indent, ensure_ascii=ascii_only).encode(), Document()
    for end in range(0, len(text), piece):
        document.feed(text[:end])
    for node in document.feed(text, final=True).root.walk():
        assert parse(text[node.start : node.end]) == node.data
    assert document.root.data == value


@quick
@given(st.text('{}[]",:\\u0aetrn1.- ', max_size=12))
def test_the_strict_parser_and_the_scanner_survive_any_text(text):
    try:
        data = parse(text.encode())
    except ValueError:
        return
    document = Document().feed(text.encode(), final=True)
    assert document.fault or document.root.data == data


@quick
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=4), min_size=1, max_size=5
    ),
    st.text(max_size=4),
)
def test_a_choice_is_text_whatever_it_holds(options, other):
    compiled = masker(choice_spec(options))
    assert all(compiled.accepts(option.encode()) for option in options)
    assert compiled.accepts(other.encode()) == (other in options)


@pytest.mark.parametrize(
    ("spec", "prefix", "closing"),
    [
        (Spec("grammar", 'root ::= s\ns ::= s "+" [1-9] | [1-9]'), "1+2+", "1"),
        (Spec("grammar", 'root ::= "(" root ")" | "x"'), "(((", "x)))"),
        (Spec("grammar", 'start: "a" /b+/ "c"'), "a", "bc"),
        (Spec("regex", "é{3}[0-9]{2,}"), "é", "éé00"),
        (
            schema_spec(closed(a={"type": "string", "minLength": 2}, b={"type": "boolean"})),
            '{"a":"\\u00',
            '00a","b":true}',
        ),
    ],
)
def test_the_tracker_knows_the_shortest_way_out(spec, prefix, closing):
    found = masker(spec).start().advance(prefix.encode()).state.closing().decode()
    assert found.replace("a", "0") == closing.replace("a", "0")


def test_a_position_ignores_free_text():
    start = masker(schema_spec(closed(a={"type": "string"}, b={"type": "null"}))).start()
    assert start.advance(b'{"a":"x","b').state is start.advance(b'{\n "a": "other", "b').state


OPTIONAL = {
    "properties": {"a": {"type": "integer"}, "b": {}, "c": {}},
    "required": ["b"],
    "type": "object",
}


@pytest.mark.parametrize(
    ("schema", "text", "allowed"),
    [
        (OPTIONAL, '{"c":1,"b":2,"a":3,"z":4}', True),
        (OPTIONAL, '{"a":1,"b":2,"a":3}', False),
        (OPTIONAL, '{"b":2,"a":"not an integer"}', False),
        (OPTIONAL, '{"b":2,"z":1,"z":1}', False),
        (OPTIONAL, '{"a":1}', False),
        (OPTIONAL, "{\n" + " " * limits.WHITESPACE + '"b":1}', True),
        (OPTIONAL, "{\n " + " " * limits.WHITESPACE + '"b":1}', False),
        ({"type": "integer"}, "9" * (limits.DIGITS + 1), False),
        ({"type": "number", "minimum": 0}, "1e-06", True),
        ({"type": "string", "maxLength": 2}, r'"\"\ud83d\ude80"', True),
        ({"type": "string", "maxLength": 2}, '"abc"', False),
        ({"type": "string", "format": "date"}, '"2023-02-29"', False),
        ({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}, "[2,2]", False),
        ({"properties": {"a": {"items": [{"type": "null"}]}}}, '{"a":[1]}', False),
    ],
)
async def test_what_the_mask_enforces(engine, schema, text, allowed):
    assert (await judge(engine, schema_spec(schema), text))[0][0] == allowed


@pytest.mark.parametrize("written", [b"[", b"[\n", b"[\n \t ", b"[\n" + b" " * 39, b'["'])
def test_tokens_of_blanks_meet_the_limit_on_an_indent_exactly(written):
    runs = [b" " * n for n in (2, 36, 37, 38, 40, 41)] + [b"\t \t"]
    words = [a + run + z for run in runs for a in (b"", b"\n") for z in (b"", b"1", b"}", b"\n")]
    tokens = TOKENS[:256] + words + [b"<end>"]
    vocabulary = Vocabulary(xgr.TokenizerInfo(tokens, stop_token_ids=[len(tokens) - 1]))
    compiled = Masker(Builder(vocabulary).build(schema_spec({"type": "array"})).program, vocabulary)
    state = compiled.start().advance(written).state
    mask = compiled.mask(state, Matcher(compiled), [*written], [])
    allowed = [word for token, word in enumerate(words, 256) if mask.allows(token)]
    assert allowed == [word for word in words if state.after(word)]


@pytest.mark.parametrize("most", [None, 7])
def test_the_mask_within_a_quote_is_what_its_rules_allow(most):
    words = [b'."', b'.",', b'b"}', b'\\"', b' \\"', b'ab.\\"', b'\\""', b'"}', b"ab", b" a"]
    tokens = TOKENS[:256] + words + [b"<end>"]
    vocabulary = Vocabulary(xgr.TokenizerInfo(tokens, stop_token_ids=[len(tokens) - 1]))
    field = {"type": "string", "x-check": {}} | ({"maxLength": most} if most else {})
    compiled = Masker(Builder(vocabulary).build(schema_spec(closed(q=field))).program, vocabulary)
    rules = quoting_rules(compiled.slots, "0#/properties/q", 'ab. "ab" ab."')
    text = b'ab. \\"ab\\" ab.'
    for size in range(len(text) + 1 if most is None else 9):
        written = b'{"q":"' + text[:size]
        cursor = compiled.start().advance(written)
        base = compiled.mask(cursor.state, Matcher(compiled), [*written], [])
        mask = compiled.ruled(base, cursor, rules)
        expected = [w for t, w in enumerate(tokens) if base.allows(t) and rules.allows(cursor, w)]
        assert [w for t, w in enumerate(tokens) if mask.allows(t)] == expected != []


def test_a_length_limit_reaches_the_token_mask():
    compiled = masker(schema_spec({"type": "string", "maxLength": 3}))
    tokens = [*b'"ab']
    cursor = compiled.start().advance(bytes(tokens))
    base = compiled.mask(cursor.state, Matcher(compiled), tokens, [])
    mask = compiled.ruled(base, cursor, StringRules(compiled.slots, {}))
    assert [mask.allows(TOKENS.index(data)) for data in (b"a", b"ab", b'"')] == [True, False, True]


async def test_documents_within_a_structural_tag_are_checked(engine):
    schema = closed(n={"type": "integer", "x-check": {"rule": "self > 1"}})
    tag = {
        "type": "structural_tag",
        "triggers": ["<f"],
        "structures": [{"begin": "<f>", "schema": schema, "end": "</f>"}],
    }
    texts = ["no {call}", 'a <f>{"n":2}</f> b', '<f>{"n":2}</f><f>{"n":1}</f>', "<f>{}</f>"]
    results = await judge(engine, Spec("structural_tag", json.dumps(tag)), *texts)
    assert results == [(True, True), (True, True), (True, False), (False, False)]


async def test_keywords_are_sorted(engine):
    schema = {
        "type": "string",
        "title": "t",
        "pattern": "(?=a)",
        "format": "x",
        "x-check": {"rule": "true"},
    }
    compiled = await CompiledRequest.prepare(
        ParsedRequest(label="test"), schema_spec(schema), engine.constraints
    )
    assert {entry["keyword"]: entry["enforced"] for entry in sorting(compiled)} == {
        "type": "mask",
        "pattern": "checker",
        "rule": "checker",
        "title": "annotation",
        "format": "annotation",
    }


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


DOUBLING = {str(i): {"allOf": [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(40)} | {"40": {}}


@pytest.mark.parametrize(
    ("spec", "error", "says"),
    [
        (
            schema_spec(closed(n={"type": "integer", "minimum": 2, "maximum": 1})),
            Unsatisfiable,
            "#/properties/n",
        ),
        (schema_spec(closed(n={"type": "whole"})), InvalidConstraint, "#/properties/n/type"),
        (
            schema_spec({"$ref": "http://127.0.0.1:1/schema"}),
            InvalidConstraint,
            "nothing is fetched",
        ),
        (schema_spec({"not": {"x-check": {"rule": "true"}}}), InvalidConstraint, "not followed"),
        (schema_spec(nested(limits.SCHEMA_DEPTH + 1)), LimitExceeded, "deeper"),
        (schema_spec({"enum": list(range(limits.ENUM_VALUES + 1))}), LimitExceeded, "enum at #"),
        (schema_spec({"minItems": 10**9}), LimitExceeded, "minItems"),
        (schema_spec({"$defs": DOUBLING, "$ref": "#/$defs/0"}), LimitExceeded, "subschemas"),
        (schema_spec({"const": "x" * limits.CONSTRAINT_BYTES}), LimitExceeded, "larger"),
        (schema_spec({"const": "\ud83d"}), InvalidConstraint, "surrogate"),
        (Spec("json", "[]"), InvalidConstraint, "object"),
        (Spec("grammar", "root ::= missing"), InvalidConstraint, "missing"),
        (Spec("grammar", 'root ::= "a" root'), Unsatisfiable, "base case"),
        (Spec("regex", "(a"), InvalidConstraint, "regex"),
        (choice_spec(["a\0"]), InvalidConstraint, "NUL"),
        (choice_spec([]), Unsatisfiable, "no options"),
    ],
)
async def test_a_bad_constraint_is_refused_with_its_cause(engine, spec, error, says):
    with pytest.raises(error, match=says):
        await judge(engine, spec)


async def test_a_compile_that_hangs_costs_only_its_own_request(engine, monkeypatch):
    monkeypatch.setattr(limits, "COMPILE_SECONDS", 2)
    endless = Spec("grammar", "root ::= " + " ".join(f'"{i}" [a-z]*' for i in range(60_000)))
    hanging = asyncio.create_task(judge(engine, endless))
    assert await judge(engine, Spec("regex", "fine"), "fine") == [(True, True)]
    assert not hanging.done()
    with pytest.raises(LimitExceeded, match="did not compile"):
        await hanging


async def test_a_pattern_that_backtracks_fails_its_own_text(engine):
    schema = {"type": "string", "pattern": r"^(a+)+\1$"}
    assert await judge(engine, schema_spec(schema), json.dumps("a" * 60 + "!")) == [(True, False)]


@pytest.mark.parametrize("word", ["décembre", "\x060", "\\xe9c", "ÿ1", "😀a"])
def test_a_hex_digit_after_an_escaped_character_stays_itself(word):
    written = json.dumps(word, ensure_ascii=False)
    assert masker(choice_spec([word])).accepts(word.encode())
    assert masker(Spec("grammar", f"root ::= {written}")).accepts(word.encode())
    assert masker(Spec("json", json.dumps({"enum": [word]}))).accepts(written.encode())
    assert masker(Spec("regex", "[é-ÿa]+")).accepts("aéa".encode())
