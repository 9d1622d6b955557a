"""Patterns, formats and listed strings in the mask, against the validator."""

import itertools
import json

import pytest
from gadserve.constraint.json.schema import Schema

from tests.schema_cases import BUILDER, admitted
from tests.toy import closed, content, schema_spec, scripted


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
