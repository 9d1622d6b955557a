"""What the operator and the caller learn of a failure, through vLLM's real API app."""

import json

import pytest
import pytest_asyncio
from prometheus_client import REGISTRY

from tests.integration.families.app import serving
from tests.integration.families.catalogue import FAMILIES
from tests.support.asking import shaped
from tests.support.toy import closed
from tests.support.waiting import wait_until

SMALL = {"type": "integer", "maximum": 100}
POSITIVE = {"type": "integer", "x-check": {"rule": "self > 0", "on_fail": "report"}}
THOUGHT = "<think>Well.</think>"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("failures") / "log.jsonl"


@pytest_asyncio.fixture(scope="module")
async def app(log):
    async with serving(FAMILIES[0], "--gad-failure-log", str(log)) as served:
        yield served


def tools(**parameters):
    functions = [{"name": name, "parameters": each} for name, each in parameters.items()]
    return [{"type": "function", "function": each} for each in functions]


def failures(schema):
    samples = (each for family in REGISTRY.collect() for each in family.samples)
    return {
        (each.labels["field"], each.labels["check"]): each.value
        for each in samples
        if each.name == "gad_field_failures_total" and each.labels["schema"] == schema
    }


def logged(log, prompt):
    lines = wait_until(
        lambda: [each for each in log.read_text().split("\n")[:-1] if prompt in each]
    )
    return [json.loads(line) for line in lines]


async def test_a_failure_is_filed_under_the_tool_that_was_called(app, log):
    calls = [("findings_look", {"n": 7}), ("findings_pay", {"n": 250})]
    app.core.will_write(THOUGHT + app.family.calls(calls))
    offered = tools(findings_look=closed(n=SMALL), findings_pay=closed(n=SMALL))
    reply = await app.chat(False, "Pay it.", tools=offered)
    assert reply.error["code"] == "checks_failed", reply
    assert (failures("findings_look"), failures("findings_pay")) == ({}, {("/n", "schema"): 1})
    (record,) = logged(log, "Pay it.")
    assert record["findings"][0]["schema"] == "findings_pay" and "250" in record["candidate"]


async def test_no_index_or_key_of_the_model_s_becomes_a_label(app):
    by_person = {"type": "object", "additionalProperties": {"type": "array", "items": POSITIVE}}
    app.core.will_write(THOUGHT + '{"debts": {"ada@example.com": [1, -2, -3]}}')
    form = shaped(closed(debts=by_person))
    form["response_format"]["json_schema"]["name"] = "findings_debts"
    await app.chat(False, **form)
    assert failures("findings_debts") == {("/debts/*/*", "rule"): 2}


async def test_the_log_has_what_was_overruled_and_nothing_of_a_sound_answer(app, log):
    for prompt, n in (("A sound one.", 5), ("Too much.", 250)):
        app.core.will_write(THOUGHT + json.dumps({"n": n}))
        await app.chat(False, prompt, **shaped(closed(n=SMALL)))
    (record,) = logged(log, "Too much.")
    assert [(each["event"], each["meant"]) for each in record["findings"]] == [("overruled", 250)]
    assert "A sound one." not in log.read_text()


async def test_without_checks_a_call_is_bent_as_elsewhere_and_says_so(app):
    app.core.will_write(THOUGHT + app.family.calls([("pay", {"n": 250, "x-check": -1})]))
    offered = tools(pay=closed(n=SMALL, **{"x-check": POSITIVE}))
    reply = await app.chat(False, tools=offered, checks=False, alignment={"mode": "mask"})
    ((_, arguments),) = reply.called()
    assert (arguments["n"] <= 100, arguments["x-check"]) == (True, -1)
    assert not reply.verification["violations"]
    assert "checks is false" in reply.verification["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (shaped([1]), "response_format.json_schema.schema: Input should be an object."),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}},
            "response_format.json_schema.name: Field required.",
        ),
        (
            {"response_format": {"type": "json"}},
            "response_format.type: Input should be 'text', 'json_object' or 'json_schema'.",
        ),
        ({"tools": [{"type": "function"}]}, "tools.0.function: Field required."),
        (
            shaped({}) | {"messages": [{"role": "user", "content": 3}]},
            "messages.0.content: Input should be a valid string.",
        ),
        (shaped({}) | {"alignment": {"mod": 1}}, "alignment.mod: There is no such field."),
    ],
)
async def test_a_malformed_request_is_told_its_one_fault(app, fields, message):
    reply = await app.chat(False, **fields)
    assert (reply.status, reply.error["message"]) == (400, message)
