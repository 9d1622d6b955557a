"""Patterns, formats and listed strings in the mask, against the validator."""

import itertools
import json

import pytest
from gadserve.constraint.json.schema import Schema
from gadserve.constraint.masks import Matcher

from tests.support.schema_cases import BUILDER, admitted, masker
from tests.support.sources import quoting_rules
from tests.support.toy import TOKENS, closed, content, schema_spec, scripted


def mask_and_validator(keywords, values):
    schema = Schema({"type": "string"} | keywords)
    texts = (json.dumps(value, ensure_ascii=False) for value in values)
    valid = [value for value in values if schema.accepts(schema.root, value)]
    return list(itertools.compress(values, admitted(schema_spec(schema.root), *texts))), valid


def is_exact(keywords):
    return BUILDER.build(schema_spec(keywords)).loose == [[]]


@pytest.mark.parametrize(
    "pattern",
    [
        *("(?i)^(ak|s)$", "^(?i)a|k$", "^(?i:a)k$", "(?i)^a(?-i:k)$", "(?i)^[a-k]+$", "(?i)^[^k]$"),
        *(r"(?i)^\w\W$", r"(?i)^[^\W1]$", "(?is)^i.$", "(?i)^[é-ëßσ]$", "(?i)^[^é]$"),
    ],
)
def test_a_pattern_may_ignore_case(pattern):
    letters = ["", *"aAkK\u212asSſiIİı1\néÉßẞσςΣ"]
    values = [first + second for first in letters for second in letters]
    passed, valid = mask_and_validator({"pattern": pattern}, values)
    assert passed == valid != []
    assert is_exact({"pattern": pattern}) == pattern.isascii()


def test_ipv6_is_exact():
    runs = [":".join(["a1"] * count) for count in range(10)]
    ends = ["", ":", "1.2.3.4", ":1.2.3.4", ":1.2.3.256", ":1.2.3.04", ":FFFF", ":12345", "::1"]
    values = [a + gap + b + end for a in runs for gap in ("", "::") for b in runs for end in ends]
    passed, valid = mask_and_validator({"format": "ipv6"}, values)
    assert passed == valid != []
    assert is_exact({"format": "ipv6"})


@pytest.mark.parametrize(
    ("field", "wrong", "right"),
    [
        ({"pattern": "(?i)^(yes|no)$"}, "The sky is blue", "Yes"),
        ({"format": "ipv6"}, "1:2:3:4:5:6:7:8:9", "1:2:3:4:5:6:7:8"),
    ],
)
async def test_the_mask_alone_gives_a_valid_string(engine, field, wrong, right):
    model = scripted({f'{{"a":"{wrong}"}}': 9, f'{{"a":"{right}"}}': 1})
    fields = {"alignment": {"mode": "mask"}, "retries": 0}
    spec = schema_spec(closed(a={"type": "string"} | field))
    (choice,) = await engine.answer(model, spec, fields, temperature=0)
    assert json.loads(content(choice)) == {"a": right}


SHORT, LONG = {"type": "string", "maxLength": 2}, {"enum": ["long", None]}
QUOTE = {"type": "string", "x-check": {"quote": {"of": "text"}}}


@pytest.mark.parametrize(
    ("options", "valid", "invalid"),
    [
        ([{"maxLength": 2}, {"enum": ["long"]}], ["long", "ab", "lo"], ["lung", "longer"]),
        ([{"pattern": "^a*$", "minLength": 3}, {"enum": ["a", ""]}], ["a", "", "aaa"], ["aa"]),
        ([closed(a=SHORT), closed(a=LONG)], [{"a": "long"}, {"a": None}], [{"a": "lung"}]),
        ([closed(a=SHORT), {"const": {"a": "long"}}], [{"a": "long"}], [{"a": "lung"}]),
        ([{"items": SHORT}, {"items": LONG, "uniqueItems": True}], [["long"]], [["lung"]]),
    ],
)
def test_a_listed_string_is_not_held_to_the_rules_of_its_rival(options, valid, invalid):
    passed = admitted(schema_spec({"anyOf": options}), *map(json.dumps, [*valid, *invalid]))
    assert passed == [True] * len(valid) + [False] * len(invalid)


@pytest.mark.parametrize("rival", [SHORT, QUOTE])
@pytest.mark.parametrize("listed", [{"const": "abba"}, {"type": "string", "pattern": "^(ab|ba)+$"}])
@pytest.mark.parametrize("written", [b'"', b'"a', b'"ab', b'"abb'])
def test_the_mask_between_rivals_is_what_their_rules_allow(rival, listed, written):
    compiled = masker(schema_spec({"anyOf": [rival, listed]}))
    rules, cursor = quoting_rules(compiled.slots, "0#/anyOf/0", "ab cd"), compiled.start()
    cursor = cursor.advance(written)
    base = compiled.mask(cursor.state, Matcher(compiled), [*written], [])
    mask = compiled.ruled(base, cursor, rules)
    expected = [w for t, w in enumerate(TOKENS) if base.allows(t) and rules.allows(cursor, w)]
    allowed = [w for t, w in enumerate(TOKENS) if mask.allows(t)]
    assert [*filter(bytes.isascii, allowed)] == [*filter(bytes.isascii, expected)] != []


@pytest.mark.parametrize("meant", ["N/A", "Bern"])
@pytest.mark.parametrize("wrong", ["N/", "Nice"])
async def test_a_quote_may_have_a_listed_way_out(engine, meant, wrong):
    spec = schema_spec(closed(a={"anyOf": [QUOTE, {"const": "N/A"}]}))
    model = scripted({f'{{"a":"{wrong}"}}': 2, f'{{"a":"{meant}"}}': 1})
    fields = {"context": {"text": "To Bern by bus."}}
    (choice,) = await engine.answer(model, spec, fields, temperature=0)
    assert json.loads(content(choice)) == {"a": meant}
