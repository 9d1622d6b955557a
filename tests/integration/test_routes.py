"""Every route that generates checks its answers, or refuses by name."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import anthropic
import psutil
import pytest

from tests.support.asking import (
    APIS,
    MASK,
    NEVER,
    TEAM,
    TEAMS,
    TICKET,
    ask_messages,
    claude,
    events_of,
    every_api,
    named,
    shaped,
    streaming,
    user,
)
from tests.support.toy import closed
from tests.support.waiting import wait_until

WHO = [user("Which team?")]


def messages_body(server, schema, **fields):
    form = {"format": {"type": "json_schema", "schema": schema}}
    return {
        "model": server.model,
        "max_tokens": 40,
        "messages": WHO,
        "output_config": form,
    } | fields


def refund(check, *orders):
    return {"refund": closed(order={"enum": list(orders), "x-check": check})}


@every_api
@streaming
def test_our_fields_go_in_and_our_objects_come_out(server, ask, stream):
    reply = ask(server, stream, WHO, TICKET, **TEAMS)
    assert json.loads(reply.text) == {"team": TEAM}
    assert (reply.verification["attempts"], reply.alignment["exact"]) == (1, False)


@streaming
def test_messages_honours_describe_and_scratchpad(server, stream):
    def create(**extra):
        given = messages_body(server, {"const": 1}, extra_body=extra)
        if not stream:
            return claude(server).messages.create(**given)
        with claude(server).messages.stream(**given) as events:
            return events.get_final_message()

    plain, ours = create(), create(describe=True, scratchpad=3, temperature=0)
    assert ours.usage.input_tokens > plain.usage.input_tokens + 10
    assert [block.type for block in ours.content] == ["thinking", "text"]


@streaming
@pytest.mark.parametrize(
    ("schema", "extra", "code", "param"),
    [
        (TICKET, {}, "invalid_constraint", "context"),
        (NEVER, {"retries": 99}, "limit_exceeded", "retries"),
        (NEVER, {"alignment": {"mode": "best"}}, "invalid_request", "alignment.mode"),
        (None, {"output_format": {"type": "json_schema"}}, "invalid_request", "output_format"),
    ],
)
def test_messages_keeps_a_400(server, stream, schema, extra, code, param):
    with pytest.raises(anthropic.BadRequestError) as caught:
        ask_messages(server, stream, WHO, schema, **extra)
    body = caught.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert (body["error"]["code"], body["error"]["param"]) == (code, param)


@streaming
def test_messages_keeps_a_422_which_the_sdk_does_not_retry(server, stream):
    tool = {"name": "refund", "input_schema": refund({"lookup": "orders"}, 1043)["refund"]}
    given = {"model": server.model, "max_tokens": 60, "messages": [user("Refund it.")]}
    given |= {"tools": [tool], "tool_choice": {"type": "tool", "name": "refund"}}
    given["extra_body"] = MASK
    before, seen = server.metric("gad_requests_total", outcome="checks_failed"), []
    with pytest.raises(anthropic.APIStatusError) as caught:
        seen.extend(claude(server, max_retries=2).messages.create(**given, stream=stream))
    assert caught.value.status_code == (200 if stream else 422)
    assert server.metric("gad_requests_total", outcome="checks_failed") == before + 1
    (call,) = caught.value.body["error"]["calls"]
    assert (call["name"], call["violations"][0]["path"]) == ("refund", "/order")
    assert [event.type for event in seen] == ["message_start"] * stream
    assert "Error in create_messages" not in server.log.read_text()  # It would quote the answer.


def test_messages_keeps_a_503(server):
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask_messages(server, False, WHO, tools=refund({"lookup": "gone"}, 1042), **MASK)
    assert (caught.value.status_code, caught.value.body["error"]["code"]) == (503, "unavailable")


@streaming
def test_messages_with_no_constraint_are_vllms_own(server, stream):
    body = {"model": server.model, "max_tokens": 2, "messages": WHO, "stream": stream}
    response = server.http.post("/v1/messages", json=body)
    assert response.status_code == 200
    assert "verification" not in response.text


@every_api
@streaming
def test_a_model_that_is_told_of_a_bad_call_goes_on(server, ask, stream):
    # An argument is never drawn again, so only a new turn can bring another.
    tools = {"refund": closed(order={"type": "boolean", "x-check": {"rule": "self == false"}})}
    reply = ask(server, stream, [user("Refund it.")], tools=tools, on_bad_call="tell", **MASK)
    assert reply.calls == [("refund", {"order": False})]
    (repair,) = reply.verification["repairs"]
    assert (repair["path"], repair["check"], repair["was"]) == ("/order", "rule", True)
    assert reply.verification["attempts"] == 2


def test_telling_ends_with_the_retries(server):
    tools = refund({"lookup": "orders"}, 1043)
    with pytest.raises(anthropic.UnprocessableEntityError, match="in 2 attempt"):
        ask_messages(server, False, WHO, tools=tools, on_bad_call="tell", retries=1, **MASK)


def test_one_failure_in_a_batch_loses_no_other_result(server):
    said = closed(word={"const": "apple", "x-check": {"quote": {"of": "messages.user"}}})
    texts = ("An apple.", "A pear.", "word " * 3000, [{"type": "text", "text": "One apple."}])
    body = {"messages": [[user(text)] for text in texts], "max_tokens": 30, "retries": 0, **MASK}
    reply = server.http.post("/v1/chat/completions/batch", json=body | shaped(said)).json()
    first, pear, long, last = reply["choices"]
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    for choice in (first, last):
        assert json.loads(choice["message"]["content"]) == {"word": "apple"}
    assert [choice["verification"]["spans"][0]["start"] for choice in (first, last)] == [3, 4]
    # Another conversation's text is no source for this one.
    assert (pear["finish_reason"], pear["message"]["content"]) == ("error", None)
    assert (pear["error"]["code"], long["error"]["code"]) == ("checks_failed", 400)
    assert reply["usage"]["prompt_tokens"] > 60


def test_a_batch_with_no_answer_has_its_first_errors_status(server):
    body = {"messages": [WHO, WHO], **shaped(TICKET)}
    response = server.http.post("/v1/chat/completions/batch", json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "context")


@pytest.mark.parametrize("asked", [{"messages": WHO}, {"prompt": "Team:"}], ids=["chat", "text"])
def test_invocations_are_checked(server, asked):
    body = asked | {"max_tokens": 30, "temperature": 0}
    (choice,) = server.http.post("/invocations", json=body | shaped(TICKET) | TEAMS).json()[
        "choices"
    ]
    assert json.loads(choice.get("text") or choice["message"]["content"]) == {"team": TEAM}
    assert choice["verification"]["attempts"] == 1
    assert server.http.post("/invocations", json=body | shaped(TICKET)).status_code == 400


@streaming
def test_a_rendered_request_is_checked_where_its_tokens_are_generated(server, stream):
    def generate(schema, **ours):
        asked = {"messages": WHO, "max_tokens": 30, "stream": stream, "temperature": 0}
        asked |= shaped(schema)
        rendered = server.http.post("/v1/chat/completions/render", json=asked).json()
        response = server.http.post("/inference/v1/generate", json=rendered | ours)
        is_stream = stream and response.status_code == 200
        return response.status_code, events_of(response) if is_stream else [response.json()]

    choices = [choice for part in generate(TICKET, **TEAMS)[1] for choice in part["choices"]]
    tokens = [token for choice in choices for token in choice["token_ids"]]
    text = server.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
    assert json.loads(text.removesuffix("<|im_end|>")) == {"team": TEAM}
    assert choices[-1]["verification"]["attempts"] == 1
    assert generate(TICKET)[0] == 400
    status, parts = generate(NEVER, retries=0)
    assert (status, parts[-1]["error"]["code"]) == (200 if stream else 422, "checks_failed")


BATCH = {"messages": [WHO], **shaped(NEVER)}
TOKENS = {"token_ids": [1, 2], "sampling_params": {"structured_outputs": {"regex": "a"}}}


@pytest.mark.parametrize(
    ("path", "body", "name", "value"),
    [
        ("/v1/chat/completions/batch", BATCH, "on_bad_call", "tell"),
        ("/v1/chat/completions/batch", BATCH, "tools", [{"type": "function"}]),
        ("/v1/chat/completions/batch", BATCH, "stream", True),
        ("/v1/chat/completions/render", {"messages": WHO}, "context", {"a": "b"}),
        ("/v1/chat/completions/render", BATCH | {"messages": WHO}, "continue_final_message", True),
        ("/v1/completions/render", {"prompt": "a"}, "guided_regex", "a"),
        ("/v1/responses/render", {"input": "a"}, "tool_choice", {"type": "allowed_tools"}),
        ("/v1/messages/render", {"messages": WHO, "max_tokens": 1}, "describe", True),
        ("/v1/messages/count_tokens", {"messages": WHO}, "describe", True),
        ("/inference/v1/generate", TOKENS, "scratchpad", 5),
        ("/inference/v1/generate", TOKENS, "describe", True),
        ("/inference/v1/generate", TOKENS, "response_format", {"type": "json_object"}),
        ("/generative_scoring", {"query": "a", "items": ["b"]}, "alignment", {"mode": "mask"}),
        ("/v1/systemone", {"state": "a"}, "response_format", {"type": "json_object"}),
    ],
)
def test_a_route_refuses_by_name_what_it_cannot_honour(server, path, body, name, value):
    response = server.http.post(path, json=body | {"model": server.model, name: value})
    assert (response.status_code, response.json()["error"]["param"]) == (400, name)


@streaming
def test_a_response_in_the_background_is_checked_or_fails(server, stream):
    responses = server.openai.responses

    def stored(schema, **extra):
        text = {"format": {"type": "json_schema", **named(schema)}}
        given = {"input": "Which team?", "text": text, "max_output_tokens": 30, "extra_body": extra}
        reply = responses.create(model=server.model, background=True, stream=stream, **given)
        if stream:
            reply = next(reply).response
            again = server.http.get(f"/v1/responses/{reply.id}", params={"stream": True})
            assert events_of(again)[-1]["type"] in ("response.completed", "error")
        wait_until(lambda: responses.retrieve(reply.id).status != "queued", seconds=60)
        return responses.retrieve(reply.id)

    good, bad = stored(TICKET, **TEAMS), stored(NEVER, retries=0)
    assert (json.loads(good.output_text), good.verification["attempts"]) == ({"team": TEAM}, 1)
    assert (bad.status, bad.error.code, bad.output) == ("failed", "checks_failed", [])
    assert stored(TICKET).error.param == "context"


def test_a_stream_of_responses_has_its_400_and_stores_no_failed_text(server):
    def post(schema):
        text = {"format": {"type": "json_schema", **named(schema)}}
        body = {"input": "Hi", "text": text, "stream": True, "retries": 0, "max_output_tokens": 30}
        return server.http.post("/v1/responses", json=body)

    assert post(TICKET).status_code == 400
    first, *_, last = events_of(post(NEVER))
    assert last["code"] == "checks_failed"
    assert server.http.get(f"/v1/responses/{first['response']['id']}").status_code == 404


@contextmanager
def paused_engine(server):
    """Stop the model, as a long search would."""
    children = psutil.Process(server.pid).children(recursive=True)
    (engine,) = [child for child in children if "EngineCore" in " ".join(child.cmdline())]
    engine.suspend()
    try:
        yield
    finally:
        engine.resume()


def test_a_stream_that_has_nothing_to_send_is_kept_alive(server):
    text = {"format": {"type": "json_schema", **named(TICKET)}}
    bodies = {
        "/v1/chat/completions": {"messages": WHO, "max_tokens": 30, **shaped(TICKET)},
        "/v1/completions": {"prompt": "Team:", "max_tokens": 30, **shaped(TICKET)},
        "/v1/responses": {"input": "Team?", "max_output_tokens": 30, "text": text},
        "/v1/messages": messages_body(server, TICKET),
        "/inference/v1/generate": TOKENS,
    }
    with ThreadPoolExecutor(3) as pool, ExitStack() as streams:
        with paused_engine(server):
            clients = [pool.submit(ask, server, True, WHO, TICKET, **TEAMS) for ask in APIS]
            time.sleep(0.5)  # So that their keep-alives come before those that we wait for.
            opened = {}
            for path, body in bodies.items():
                body = body | TEAMS | {"stream": True}
                stream = server.http.stream("POST", path, json=body, timeout=20)
                opened[path] = streams.enter_context(stream).iter_lines()
            for path, lines in opened.items():
                assert ("event: ping" if path == "/v1/messages" else ": keep-alive") in lines
        for lines in opened.values():
            assert any("verification" in line for line in lines)
        assert [json.loads(client.result().text) for client in clients] == [{"team": TEAM}] * 3
