"""`stated`, from the request to the answer."""

import json

import pytest
from gadserve.errors import ChecksFailed, InvalidConstraint, LimitExceeded

from tests.conflict.test_conflicts import answer, call, temperatures
from tests.support.toy import ALPHA, closed, content, p_value, schema_spec, scripted

RECEIPT = "19/03/2027\nTea Rp 13.000\nCake Rp 50.000\nTotal Rp 63.000"
CONTEXT = {"context": {"receipt": RECEIPT}}
STATED = {"x-check": {"stated": {"of": "receipt"}}}
AMOUNT, DAY = {"type": "number"} | STATED, {"type": "string", "format": "date"} | STATED
DECIMAL = {"anyOf": [{"type": "number"}, {"type": "string"}]} | STATED


async def value_of(engine, field, written, fields=CONTEXT, **given):
    choice = await answer(engine, [(f'{{"x":{written}}}', 1)], closed(x=field), fields, **given)
    return json.loads(content(choice))["x"], choice.report["verification"]


@pytest.mark.parametrize(
    ("field", "written", "printed"),
    [
        (AMOUNT, "63000", "63.000"),
        (AMOUNT, "63000.00", "63.000"),
        (DECIMAL, '"63000.0"', "63.000"),
        (DAY, '"2027-03-19"', "19/03/2027"),
    ],
)
async def test_a_printed_value_comes_back_as_written_with_its_span(engine, field, written, printed):
    value, report = await value_of(engine, field, written)
    (span,) = report["spans"]
    assert (value, RECEIPT[span["start"] : span["end"]]) == (json.loads(written), printed)
    assert not (report["overruled"] or report["repairs"]) and report["attempts"] == 1


@pytest.mark.parametrize(
    ("field", "meant", "right"),
    [
        (AMOUNT, "63", 63000),
        (AMOUNT, "63.000", 63000),
        ({"type": "integer"} | STATED, "50", 50000),
        (DECIMAL, '"63.000"', "63000"),
        (DAY, '"19/03/2027"', "2027-03-19"),
        (DAY, '"2019-03-27"', "2027-03-19"),
    ],
)
@temperatures
async def test_a_misreading_is_put_right(engine, field, meant, right, temperature):
    value, report = await value_of(engine, field, meant, temperature=temperature, seed=1)
    assert (float(value) == float(right) if field is not DAY else value == right) and report[
        "spans"
    ]
    assert not report["overruled"]


@pytest.mark.parametrize(
    ("field", "meant"), [(AMOUNT, "63500"), (AMOUNT, "6300"), (DAY, '"2027-03-20"')]
)
@temperatures
async def test_a_missing_value_is_never_the_nearest(engine, field, meant, temperature):
    with pytest.raises(ChecksFailed, match="is not printed in receipt"):
        await value_of(engine, field, meant, temperature=temperature)
    nullable = field | {"type": [field["type"], "null"]}
    value, report = await value_of(engine, nullable, meant, temperature=temperature)
    assert (value, report["meant"]) == (None, {"/x": json.loads(meant)})


@pytest.mark.parametrize(("odds", "returned"), [(3, "2027-03-19"), (100, None)])
async def test_another_year_is_a_misreading_only_if_the_model_is_unsure(engine, odds, returned):
    texts = [({"x": "2028-03-19"}, odds), ({"x": "2027-03-19"}, 1)]
    choice = await answer(engine, texts, closed(x=DAY | {"type": ["string", "null"]}), CONTEXT)
    assert json.loads(content(choice))["x"] == returned
    assert choice.report["verification"]["meant"] == {"/x": "2028-03-19"}


async def test_a_source_with_no_such_value_is_a_failure_and_no_bad_request(engine):
    with pytest.raises(ChecksFailed):
        await value_of(engine, DAY, '"2027-03-19"', {"context": {"receipt": "Total 5"}})


async def test_a_call_is_put_right_or_refused(engine):
    calls, _ = await call(engine, [([{"x": 63}], 1)], closed(x=AMOUNT), CONTEXT)
    assert calls == [{"x": 63000}]
    with pytest.raises(ChecksFailed):
        await call(engine, [([{"x": 63500}], 1)], closed(x=AMOUNT), CONTEXT)


async def test_it_works_with_sum(engine):
    total = AMOUNT | {"x-check": STATED["x-check"] | {"sum": "$.prices[*]"}}
    schema = closed(prices={"type": "array", "items": AMOUNT}, total=total)
    choice = await answer(engine, [({"prices": [13000, 50000], "total": 63}, 1)], schema, CONTEXT)
    assert json.loads(content(choice)) == {"prices": [13000, 50000], "total": 63000}


async def test_each_reading_passes_with_a_warning_where_nothing_settles_it(engine):
    for written in ('"2027-03-04"', '"2027-04-03"'):
        fields = {"context": {"receipt": "03/04/2027"}}
        value, report = await value_of(engine, DAY, written, fields)
        assert value == json.loads(written) and "Give stated an order" in report["warnings"][-1]


async def test_by_holds_a_value_to_its_passage(engine):
    amount = {"type": "integer", "x-check": {"stated": {"of": "pages", "by": "page"}}}
    schema, fields = closed(page={"type": "integer"}, x=amount), {"context": {"pages": ["5", "7"]}}
    choice = await answer(engine, [({"page": 1, "x": 7}, 1)], schema, fields)
    assert choice.report["verification"]["spans"][0]["source"] == 1
    with pytest.raises(ChecksFailed, match="not printed in passage 0"):
        await answer(engine, [({"page": 0, "x": 7}, 1)], schema, fields | {"retries": 0})


async def test_draws_follow_the_posterior_over_the_printed_values(engine):
    model = scripted({'{"x":12}': 0.35, '{"x":15}': 0.35, '{"x":30}': 0.3})
    truth = {'{"x":12}': 0.35 / 0.65, '{"x":30}': 0.3 / 0.65}
    steered = closed(x={"type": "integer", "x-check": STATED["x-check"] | {"enforce": "steer"}})
    spec, fields = schema_spec(steered, compact=True), {"context": {"receipt": "12 and 30"}}

    async def texts(**more):
        return [content((await engine.answer(model, spec, fields | more))[0]) for _ in range(400)]

    masked = await texts(alignment={"mode": "mask"})
    assert p_value(masked, truth) < ALPHA < p_value(await texts(), truth)


async def test_a_check_that_cannot_hold_and_a_huge_source_are_refused(engine):
    with pytest.raises(InvalidConstraint, match="can never hold"):
        await value_of(engine, {"type": "boolean"} | STATED, "true")
    with pytest.raises(LimitExceeded, match="stated reads at most"):
        await value_of(engine, AMOUNT, "1", {"context": {"receipt": "1 " * 500_001}})


async def test_past_the_values_that_a_mask_holds_the_checker_does(engine):
    fields = {"context": {"receipt": "\n".join(map(str, range(10_000, 15_000)))}, "retries": 0}
    assert (await value_of(engine, AMOUNT, "14999", fields))[0] == 14999
    with pytest.raises(ChecksFailed):
        await value_of(engine, AMOUNT, "15000", fields)
