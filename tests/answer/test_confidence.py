"""`alignment.confidence` follows what the search has seen, and costs no token."""

import math
import re

import pytest
from gadserve.constraint.spec import Spec
from gadserve.request.parsed import Tools
from gadserve.search.shares import Shares

from tests.conflict.test_conflicts import answer, dumps
from tests.support.toy import choice_spec, closed, content, scripted

ASKED = {"alignment": {"confidence": True}}
TEXT = {"type": "string"}


async def confidence(engine, texts, schema, **given):
    return (await answer(engine, texts, schema, ASKED, **given)).report["alignment"]["confidence"]


async def test_every_scalar_has_one_and_it_costs_no_token(engine):
    texts = [({"a": [1, None], "b": {"c": "x", "d": True}}, 1)]
    plain, asked = [await answer(engine, texts, {}, each, seed=0) for each in (None, ASKED)]
    assert [*asked.report["alignment"]["confidence"]] == ["/a/0", "/a/1", "/b/c", "/b/d"]
    assert asked.report["alignment"]["tokens"] == plain.report["alignment"]["tokens"]
    assert "confidence" not in plain.report["alignment"]


async def test_it_falls_with_the_values_share(engine):
    found = [
        await confidence(engine, [({"x": "ab"}, odds), ({"x": "cd"}, 1)], closed(x=TEXT))
        for odds in (1000, 10, 1.1)
    ]
    assert 1 > found[0]["/x"] > found[1]["/x"] > found[2]["/x"] > 0


async def test_an_overruled_value_is_not_trusted(engine):
    schema = closed(x={"type": "integer", "maximum": 100})
    assert (await confidence(engine, [({"x": 250}, 999), ({"x": 100}, 1)], schema))["/x"] <= 0.1


@pytest.mark.parametrize("temperature", [0, 1])
async def test_a_share_is_pooled_over_the_texts_that_stay_valid(engine, temperature):
    """Masking would give `b` 0.2: it does not see that most of `a` leads nowhere."""
    model = scripted({"ax": 0.75, "aa": 0.05, "bb": 0.2})
    for seed in range(20):
        (choice,) = await engine.answer(
            model, choice_spec(["aa", "bb"]), ASKED, temperature=temperature, seed=seed
        )
        if content(choice) == "bb" and choice.report["alignment"]["rollouts"] > 1:
            assert math.exp(Shares().of(choice.candidate.nodes)) == pytest.approx(0.8, abs=0.01)
            assert [*choice.report["alignment"]["confidence"]] == [""]
            return
    pytest.fail("No search saw both branches.")


async def test_each_of_several_calls_has_its_number(engine):
    schema = closed(x=TEXT)
    tag = {"begin": "<f>", "content": {"type": "json_schema", "json_schema": schema}, "end": "</f>"}
    form = {"type": "triggered_tags", "triggers": ["<f>"], "tags": [tag]}
    spec = Spec("structural_tag", dumps({"type": "structural_tag", "format": form}), tools=True)
    tools = Tools(
        {"f": schema}, True, None, lambda t: [("f", a) for a in re.findall("<f>(.*?)</f>", t)]
    )
    model = scripted({'<f>{"x":"a"}</f><f>{"x":"b"}</f>': 1})
    (choice,) = await engine.answer(model, spec, ASKED, tools=tools, temperature=0)
    assert [*choice.report["alignment"]["confidence"]] == ["/0/x", "/1/x"]
