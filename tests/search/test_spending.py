"""The operator's cap holds over all the draws of a request."""

import pytest
from gadserve.errors import BudgetExhausted, ChecksFailed, LimitExceeded

from tests.support import toy
from tests.support.toy import closed, content, schema_spec

# The model would write any of many digits, and is allowed few of them.
CODE = toy.Spec("regex", "[0-9]{3}x")
MODEL = toy.scripted({f"{n:03}y": 1 for n in range(0, 1000, 7)})
LONGEST = 5


def extra_tokens(choices):
    return sum(each.report["alignment"]["tokens"] - len(each.candidate.nodes) for each in choices)


async def test_many_choices_share_one_cap(engine):
    uncapped = await engine.answer(MODEL, CODE, n=4, seed=0)
    capped = await engine.answer(MODEL, CODE, n=4, seed=0, max_budget=50)
    assert extra_tokens(capped) <= 50 + 8 * LONGEST < extra_tokens(uncapped) / 4
    assert all(content(choice).endswith("x") for choice in capped)


async def test_an_answer_that_needs_no_search_takes_nothing_from_the_cap(engine):
    fields, model = {"alignment": {"mode": "exact"}}, toy.scripted({"123x": 1})
    choices = await engine.answer(model, CODE, fields, n=4, seed=0, max_budget=0)
    assert [*map(content, choices)] == ["123x"] * 4


async def test_past_the_cap_exact_fails_and_nothing_is_drawn_again(engine):
    with pytest.raises(BudgetExhausted) as refusal:
        await engine.answer(MODEL, CODE, {"alignment": {"mode": "exact"}}, seed=0, max_budget=20)
    assert refusal.value.details["alignment"]["tokens"] <= 20 + 8 * LONGEST

    spec = schema_spec(closed(n={"type": "integer", "x-check": {"rule": "self > 1"}}))
    given = {"temperature": 0, "seed": 0}
    model = toy.scripted({'{"n":1}': 3, '{"n":2}': 2})
    assert content((await engine.answer(model, spec, max_budget=50, **given))[0]) == '{"n":2}'
    with pytest.raises(ChecksFailed, match="in 1 attempt"):
        await engine.answer(model, spec, max_budget=0, **given)


async def test_a_larger_budget_is_refused_by_name(engine):
    with pytest.raises(LimitExceeded) as refusal:
        await engine.answer(MODEL, CODE, {"alignment": {"budget": 51}}, max_budget=50)
    assert refusal.value.param == "alignment.budget"
