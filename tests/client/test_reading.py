"""The typed readers, on plain JSON and on what the real SDKs return."""

import anthropic
import openai
import pytest
from gadserve_client import NotVerified, alignment_of, doubts, refusal_of, verification_of

from loadtest.harness.mock import completion
from tests.support.asking import MASK, NEVER, TEAMS, TICKET, claude, named, shaped, user
from tests.support.toy import closed


def test_each_kind_of_flag_is_a_doubt():
    violation = {"check": "sum", "message": "It is off."}
    verification = {
        "violations": [violation | {"path": "/total"}],
        "repairs": [violation | {"path": "/tax", "was": 1}],
        "dropped_items": [{"path": "/lines/2", "value": 5}],
        "overruled": ["/currency"],
        "meant": {"/currency": "GBP"},
        "filled": ["/note"],
    }
    alignment = {"confidence": {"/date": 0.4, "/name": 0.9, "/total": 0.1}}
    reply = completion("{}", verification=verification, alignment=alignment)
    assert doubts(reply).keys() == {"/total", "/tax", "/lines", "/currency", "/note"}
    assert doubts(reply, 0.5).keys() - doubts(reply).keys() == {"/date"}
    assert (doubts(reply, 0.5)["/total"], "GBP" in doubts(reply)["/currency"]) == (
        "It is off.",
        True,
    )


def test_an_answer_that_was_cut_short_is_a_doubt():
    assert doubts(completion("[]", verification={})) == {}
    assert "" in doubts(completion("[]", verification={}, finish_reason="length"))


def test_what_was_not_checked_never_passes_for_sound():
    with pytest.raises(NotVerified, match="not gadserve"):
        doubts(completion("{}"))
    with pytest.raises(NotVerified, match="confidence"):
        doubts(completion("{}", verification={}, alignment={}), 0.5)
    with pytest.raises(ValueError, match="several choices"):
        doubts({"choices": [{"verification": {}}] * 2})


def test_a_field_of_a_later_server_is_kept():
    assert verification_of(completion("", verification={"later": 1})).later == 1


def test_other_errors_are_no_refusals():
    assert refusal_of({"error": {"code": "unavailable", "message": "Later."}}) is None
    assert refusal_of(ValueError("Anything")) is None


def calls(server, schema, extra):
    """One call through each API."""
    given = {"model": server.model, "extra_body": extra}
    messages, form = [user("Which team?")], {"type": "json_schema", "schema": schema}
    yield lambda: server.openai.chat.completions.create(
        messages=messages, **shaped(schema), **given
    )
    yield lambda: server.openai.responses.create(
        input=messages, text={"format": form | named(schema)}, **given
    )
    with claude(server, max_retries=0) as client:
        yield lambda: client.messages.create(
            messages=messages, max_tokens=40, output_config={"format": form}, **given
        )


def test_the_readers_take_each_sdk_s_reply(server):
    for call in calls(server, TICKET, TEAMS):
        reply = call()
        assert verification_of(reply).attempts == 1 and alignment_of(reply).tokens > 0


def test_the_readers_take_each_sdk_s_error(server):
    for call in calls(server, closed(n=NEVER), MASK | {"retries": 0}):
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as caught:
            call()
        assert [(v.path, v.check) for v in refusal_of(caught.value).violations] == [("/n", "rule")]
