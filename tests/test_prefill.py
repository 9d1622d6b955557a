"""A prefilled assistant message and the content after it are one valid, checked answer."""

import json

import anthropic
import openai
import pytest
from gadserve.engine.call import Call
from gadserve.errors import ApiError
from gadserve.gateway import prefills
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from tests.asking import (
    MASK,
    TEAM,
    TEAMS,
    TICKET,
    ask_chat,
    assistant,
    events_of,
    every_api,
    shaped,
    streaming,
    user,
)
from tests.toy import closed

TRAIN = user("The train to Ghent leaves from platform 5. Give city and platform as JSON.")
STOP = closed(city={"type": "string"}, platform={"type": "integer"})
BEGUN = '{"city": "Ghent", "platform":'
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
BAD_REQUEST = (openai.BadRequestError, anthropic.BadRequestError)
TOOL = {"type": "function", "function": {"name": "f", "parameters": STOP}}


def continued(server, prefill, **body):
    messages = [TRAIN, assistant(prefill)]
    return server.chat("", messages=messages, **CONTINUE, **{"temperature": 0} | body)


def content(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


@every_api
@streaming
def test_prefill_and_content_are_one_document(server, ask, stream):
    reply = ask(server, stream, [TRAIN, assistant(BEGUN)], STOP)
    assert json.loads(BEGUN + reply.text) == {"city": "Ghent", "platform": 5}


@every_api
@streaming
def test_a_prefill_that_cannot_fit_is_a_400(server, ask, stream):
    with pytest.raises(BAD_REQUEST, match="The prefill does not fit"):
        ask(server, stream, [TRAIN, assistant('{"town":')], STOP)


def test_the_model_goes_on_as_it_would_without_the_constraint(server):
    free = content(continued(server, "The train leaves", max_tokens=4))
    held = continued(server, "The train leaves", max_tokens=4, guided_regex="The train[^#]*")
    assert (content(held), held.json()["usage"]["completion_tokens"]) == (free, 4)


@streaming
def test_a_value_that_the_prefill_begins_is_steered_and_checked_whole(server, stream):
    reply = ask_chat(server, stream, [TRAIN, assistant('{"team": "zx')], TICKET, **TEAMS)
    assert json.loads('{"team": "zx' + reply.text) == {"team": TEAM}


@pytest.mark.parametrize(("city", "status"), [("Ghent", 200), ("Gent", 422)])
def test_checks_read_the_prefill(server, city, status):
    platform = {"const": 5, "x-check": {"rule": "self == size(parent.city)"}}
    body = shaped(closed(city={"type": "string"}, platform=platform)) | {"retries": 0}
    assert continued(server, BEGUN.replace("Ghent", city), **body).status_code == status


def test_the_guard_closes_behind_the_prefill(server):
    schema = STOP | {"required": [], "properties": {"a": {"const": 1}, "b": {"type": "string"}}}
    prefill = '{"a": 1, "b": "Once upon'
    response = continued(server, prefill, max_tokens=3, **shaped(schema))
    assert json.loads(prefill + content(response))["b"].startswith("Once upon")
    assert response.json()["usage"]["completion_tokens"] <= 3


def test_an_item_of_the_prefill_is_not_dropped_in_silence(server):
    item = {"enum": [1, 2], "x-check": {"rule": "self == 2"}}
    schema = {"type": "array", "items": item, "maxItems": 2, "x-check": {"on_fail": "drop"}}
    response = continued(server, "[1, 2", **shaped(schema), **MASK)
    assert response.status_code == 422
    assert response.json()["error"]["violations"][0]["path"] == "/0"


@streaming
def test_echo_gives_the_whole_document_for_each_choice(server, stream):
    response = continued(
        server,
        BEGUN,
        echo=True,
        n=2,
        temperature=0.1,
        seed=1,
        logprobs=True,
        stream=stream,
        **shaped(STOP),
    )
    choices = [
        c for e in (events_of(response) if stream else [response.json()]) for c in e["choices"]
    ]
    for index in range(2):
        own = (c.get("delta") or c.get("message", {}) for c in choices if c["index"] == index)
        assert json.loads("".join(each.get("content") or "" for each in own))["platform"] == 5


@pytest.mark.parametrize(
    ("prefill", "body", "rest"),
    [
        ('{"city": "Łó", "platform": 5}', shaped(STOP), ""),
        ("pla", {"guided_choice": ["platform", "train"]}, "tform"),
        ("pla", {"guided_choice": ["platform", "train"], "alignment": {"mode": "exact"}}, "tform"),
    ],
)
def test_the_content_is_what_is_left(server, prefill, body, rest):
    assert (content(continued(server, prefill, **body)) or "").strip() == rest


def test_a_prefill_is_held_to_a_grammar_that_has_no_tracker(server):
    language = {"name": "sqlite", "ddl": "CREATE TABLE singer (name TEXT, age INT);"}
    body = {"language": language, "max_tokens": 4, "stop": [" ", "\n"], "echo": True, **MASK}
    query = "SELECT name FROM singer;"
    assert content(continued(server, query, **body)).strip() == query
    assert continued(server, "Sure, here", **body).status_code == 400


def test_prose_may_be_continued_beside_tools(server):
    assert content(continued(server, "It leaves from platform", tools=[TOOL], max_tokens=2)) == " 5"


def test_each_conversation_of_a_batch_has_its_own_prefill(server):
    begun = ["pla", "tr", "bus"]
    body = {"messages": [[TRAIN, assistant(text)] for text in begun], **CONTINUE}
    body["structured_outputs"] = {"choice": ["platform", "train"]}
    choices = server.http.post("/v1/chat/completions/batch", json=body).json()["choices"]
    assert [choice["message"]["content"] for choice in choices] == ["tform", "ain", None]


@pytest.mark.parametrize(
    ("prefill", "body", "said"),
    [
        ('{"team": "ab', shaped(TICKET) | TEAMS, "does not fit"),
        ('{"a": 1, "b', shaped(closed(a={"x-check": {"rule": "self > 1"}}, b={})), "'rule' at /a"),
        ("{", shaped(STOP) | {"max_tokens": 2}, "after the prefill"),
        ('<tool_call>\n{"name": "f', {"tools": [TOOL]}, "tool call"),
        ("a", {"guided_choice": ["ab"], "alignment": {"probabilities": True}}, "probabilities"),
    ],
)
def test_a_prefill_is_refused_with_its_reason(server, prefill, body, said):
    response = continued(server, prefill, **body)
    assert response.status_code == 400
    assert said in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("text", "taken"), [("<think>\nFirst,", ""), ("<think></think>\n", ""), ('{"a":', '{"a":')]
)
def test_prefilled_reasoning_stays_in_the_prompt(text, taken):
    call, request = Call(), ChatCompletionRequest(messages=[TRAIN, assistant(text)], **CONTINUE)
    prefills.take(call, request, lambda: ["<think>", "</think>"])
    assert (call.ask.prefill, len(request.messages)) == (taken, 1 if taken else 2)


def test_a_prefill_with_reasoning_and_an_answer_is_refused():
    request = ChatCompletionRequest(messages=[TRAIN, assistant("<think></think>{")], **CONTINUE)
    with pytest.raises(ApiError, match="not both"):
        prefills.take(Call(), request, lambda: ["<think>", "</think>"])
