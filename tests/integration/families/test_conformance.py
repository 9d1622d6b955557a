"""Every family in every cell. The model follows a script, and the client's view is judged."""

import json
import os

import pytest
import pytest_asyncio

from tests.integration.families.app import bodies, serving
from tests.integration.families.catalogue import FAMILIES, dumps
from tests.support.toy import closed

THOUGHT = "The order is from Łódź."
QUOTES = [
    "Zażółć gęślą jaźń w Łodzi.",
    "退款需要五个工作日，饕餮除外。",
    "Paid 🧾🦩 in full 👩🏽‍🚀.",
]
QUOTED = {"type": "string", "x-check": {"quote": {"of": "letter"}}}
CITED = {"type": "array", "items": QUOTED}
NOTE = closed(city={"type": "string"}, days={"type": "integer"})
POSITIVE = closed(n={"type": "integer", "x-check": {"rule": "self > 0", "enforce": "verify"}})
KEPT = {"type": "array", "items": POSITIVE, "x-check": {"on_fail": "drop"}}
REFUND = closed(city={"type": "string"}, amount={"type": "integer", "maximum": 100}, items=KEPT)
REFUND["required"].remove("items")
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": REFUND}}]
ANSWER, CALL = {"city": "Łódź 🦩", "days": 5}, ("refund", {"city": "Łódź 🦩", "amount": 25})
NAMED = {"type": "function", "function": {"name": "refund"}}
ANSWER_DELTAS = ("output_text.delta", "function_call_arguments.delta")

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest_asyncio.fixture(scope="module", params=FAMILIES, ids=lambda family: family.name)
async def app(request):
    async with serving(request.param) as served:
        version = (await served.http.get("/version")).json()["version"]
        assert version.startswith(os.environ.get("TEST_VLLM_VERSION", ""))
        yield served


def shaped(schema):
    form = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": form}}


def will_write(app, text, thought=THOUGHT, spells_markup=False):
    reasoning = app.family.thought % thought if app.family.reasoning_parser and thought else ""
    app.core.will_write(reasoning + text, spelt=text if spells_markup else "")


def will_answer(app, value, **how):
    will_write(app, app.family.header + (value if isinstance(value, str) else dumps(value)), **how)


def will_call(app, *calls, forced=False, **how):
    """Where a parser has no tag, vLLM has a forced call written as plain JSON."""
    if forced and app.family.tool_parser == "pythonic":
        listed = [{"name": name, "parameters": arguments} for name, arguments in calls]
        will_write(app, dumps(listed if forced == "required" else calls[0][1]), **how)
    else:
        will_write(app, app.family.calls(list(calls)), **how)


def own_reasoning(app):
    return THOUGHT if app.family.reasoning_parser else ""


@both_ways
async def test_a_schema(app, stream):
    will_answer(app, ANSWER)
    reply = await app.chat(stream, **shaped(NOTE))
    assert (reply.content, reply.finish) == (dumps(ANSWER), "stop"), reply
    assert reply.reasoning == own_reasoning(app)
    assert reply.verification["violations"] == []
    assert (reply.pieces > 1) == stream


@both_ways
async def test_an_answer_keeps_text_that_looks_like_markup(app, stream):
    marks = "<think>a</think> [THINK] <|end|> [TOOL_CALLS] <tool_call>"
    will_answer(app, {"city": marks, "days": 5}, spells_markup=True)
    reply = await app.chat(stream, **shaped(NOTE))
    assert json.loads(reply.content) == {"city": marks, "days": 5}, reply


@both_ways
async def test_a_choice(app, stream):
    will_answer(app, "Łódź")
    reply = await app.chat(stream, structured_outputs={"choice": ["Kraków", "Łódź"]})
    assert (reply.content, reply.reasoning) == ("Łódź", own_reasoning(app)), reply


@both_ways
async def test_a_failed_check_is_no_answer(app, stream):
    will_answer(app, {"n": -3})
    reply = await app.chat(stream, **shaped(POSITIVE))
    assert reply.error["code"] == "checks_failed", reply
    assert reply.status == (200 if stream else 422)


@both_ways
async def test_quotes_in_polish_chinese_and_emoji(app, stream):
    letter = "\n".join(QUOTES)
    will_answer(app, QUOTES)
    reply = await app.chat(stream, letter, context={"letter": letter}, **shaped(CITED))
    assert json.loads(reply.content or "0") == QUOTES, reply
    assert [letter[s["start"] : s["end"]] for s in reply.verification["spans"]] == QUOTES


@both_ways
async def test_a_drop(app, stream):
    will_answer(app, {"city": "Łódź", "amount": 5, "items": [{"n": 1}, {"n": -2}, {"n": 3}]})
    reply = await app.chat(stream, **shaped(REFUND))
    assert json.loads(reply.content or "{}").get("items") == [{"n": 1}, {"n": 3}], reply
    assert [each["path"] for each in reply.verification["dropped"]] == ["/items/1/n"]


@both_ways
async def test_the_guard(app, stream):
    city = " ".join(f"Łódź{number}🦩" for number in range(40))
    will_answer(app, {"city": city, "days": 5})
    reply = await app.chat(stream, max_tokens=48, **shaped(NOTE))
    assert reply.finish == "length", reply
    answer = json.loads(reply.content)
    assert answer["city"].startswith("Łódź0🦩")
    assert isinstance(answer["days"], int)
    assert 0 < reply.tokens <= 48


@both_ways
@pytest.mark.parametrize("cut", [False, True], ids=["that ends", "that is cut short"])
async def test_reasoning(app, stream, cut):
    thought = " ".join(f"Step {n} 🦩." for n in range(30)) if cut else THOUGHT
    if app.family.reasoning_parser:
        will_answer(app, ANSWER, thought=thought)
        reply = await app.chat(stream, max_tokens=100, **shaped(NOTE))
    else:
        app.core.will_write(thought, then=f"Final answer:\n{dumps(ANSWER)}")
        reply = await app.chat(stream, scratchpad=20, max_tokens=100, **shaped(NOTE))
    assert (reply.content, reply.finish) == (dumps(ANSWER), "stop"), reply
    assert reply.reasoning.startswith(thought[:12])
    assert thought.startswith(reply.reasoning.rstrip("\ufffd"))
    assert (reply.reasoning != thought) == cut
    assert reply.tokens <= 100


@both_ways
async def test_reasoning_that_is_hidden_or_skipped(app, stream):
    will_answer(app, ANSWER, thought="" if app.family.may_skip_reasoning and stream else THOUGHT)
    reply = await app.chat(stream, include_reasoning=False, **shaped(NOTE))
    assert (reply.content, reply.reasoning) == (dumps(ANSWER), ""), reply


@both_ways
@pytest.mark.parametrize("choice", ["auto", "required", NAMED], ids=["auto", "required", "named"])
async def test_a_tool_call(app, stream, choice):
    will_call(app, CALL, forced=choice != "auto" and choice)
    reply = await app.chat(stream, tools=TOOLS, tool_choice=choice)
    assert (reply.called(), reply.content) == ([CALL], ""), reply
    assert reply.reasoning == own_reasoning(app)
    assert reply.finish == ("stop" if choice == NAMED else "tool_calls")
    assert reply.verification["violations"] == []


@both_ways
async def test_as_many_calls_as_the_family_makes_in_a_turn(app, stream):
    calls = [CALL, ("refund", {"city": "北京", "amount": 7})][: 1 + app.family.parallel_calls]
    will_call(app, *calls)
    reply = await app.chat(stream, tools=TOOLS)
    assert reply.called() == calls, reply
    assert len({call["id"] for call in reply.calls}) == len(calls)


@both_ways
async def test_an_argument_that_breaks_a_bound(app, stream):
    will_call(app, ("refund", {"city": "Łódź", "amount": 250}))
    reply = await app.chat(stream, tools=TOOLS)
    assert (reply.status, reply.calls) == (200 if stream else 422, []), reply
    (call,) = reply.error["calls"]
    assert (call["name"], json.loads(call["arguments"])["amount"]) == ("refund", 250)
    assert [violation["path"] for violation in call["violations"]] == ["/amount"]


@both_ways
async def test_a_drop_within_a_call(app, stream):
    arguments = CALL[1] | {"items": [{"n": 1}, {"n": -2}, {"n": 3}]}
    will_call(app, ("refund", arguments), forced="required")
    reply = await app.chat(stream, tools=TOOLS, tool_choice="required")
    assert reply.called() == [("refund", arguments | {"items": [{"n": 1}, {"n": 3}]})], reply


@both_ways
async def test_the_guard_within_a_call(app, stream):
    city = " ".join(f"Łódź{number}" for number in range(40))
    will_call(app, ("refund", {"city": city, "amount": 5}), forced="required")
    body = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 72}
    assert (await app.chat(stream, **body)).error["code"] == "length"
    reply = await app.chat(stream, on_length="close", **body)
    assert [arguments["city"][:5] for _, arguments in reply.called()] == ["Łódź0"], reply
    assert reply.tokens <= 72


@both_ways
async def test_markup_in_ordinary_tokens_still_makes_a_call(app, stream):
    will_call(app, CALL, forced="required", spells_markup=True)
    reply = await app.chat(stream, tools=TOOLS, tool_choice="required")
    assert reply.called() == [CALL], reply


@pytest.mark.parametrize("oddity", ["indented", "twice"])
async def test_a_call_that_the_parser_overlooks_is_never_a_quiet_200(app, oddity):
    """DeepSeek's parser reads no line break in arguments, and Llama's no two calls that touch."""
    written = app.family.calls([CALL])
    indented = written.replace(dumps(CALL[1]), json.dumps(CALL[1], indent=1, ensure_ascii=False))
    twice = written + written.removeprefix("<|python_tag|>") * (app.family.name == "llama3.1")
    will_write(app, indented if oddity == "indented" else twice)
    reply = await app.chat(False, tools=TOOLS, retries=0)
    assert reply.status == 422 or CALL in reply.called(), reply


async def test_each_end_token_ends_a_call(app):
    for stop in app.core.engine.vocabulary.stops:
        will_call(app, CALL)
        app.core.script.stop = stop
        assert (await app.chat(False, tools=TOOLS)).called() == [CALL]


@both_ways
async def test_a_refused_call_is_told_to_the_model(app, stream):
    will_call(app, ("refund", {"city": "Łódź", "amount": 250}))
    first = app.core.script
    will_call(app, CALL)
    app.core.script, app.core.next_turn = first, app.core.script
    reply = await app.chat(stream, tools=TOOLS, on_bad_call="tell")
    if not app.family.hears_results:
        assert reply.error["calls"][0]["name"] == "refund"
        return
    assert (reply.called(), reply.content) == ([CALL], ""), reply
    assert [repair["was"] for repair in reply.verification["repairs"]] == [250]


@both_ways
async def test_prose_beside_tools_streams_and_may_be_cut_short(app, stream):
    prose = " ".join(f"Łódź{number}" for number in range(40))
    will_answer(app, prose)
    reply = await app.chat(stream, tools=TOOLS, max_tokens=48)
    assert (reply.finish, reply.calls) == ("length", []), reply
    assert reply.content.startswith("Łódź0 Łódź1")
    assert prose.startswith(reply.content.rstrip("\ufffd"))
    assert (reply.pieces > 1) == stream


@both_ways
async def test_a_schema_beside_tools(app, stream):
    will_answer(app, ANSWER)
    reply = await app.chat(stream, tools=TOOLS, **shaped(NOTE))
    assert (reply.content, reply.calls) == (dumps(ANSWER), []), reply


@both_ways
async def test_plain_chat_goes_to_vllm_as_it_is(app, stream):
    will_answer(app, "Dzień dobry.")
    reply = await app.chat(stream)
    assert (reply.content, reply.verification) == ("Dzień dobry.", None), reply
    assert [request.sampling_params.extra_args for request in app.core.requests] == [None]


@both_ways
async def test_the_responses_route(app, stream):
    async def output(**body):
        body |= {"input": "Help me.", "temperature": 0, "max_output_tokens": 200, "stream": stream}
        events = bodies(await app.http.post("/v1/responses", json=body))
        response = events[-1].get("response", events[-1])
        assert response.get("verification", {}).get("violations") == [], response
        deltas = (e["delta"] for e in events if e.get("type", "").endswith(ANSWER_DELTAS))
        return response["output"][-1], "".join(deltas)

    will_answer(app, ANSWER)
    item, deltas = await output(
        text={"format": {"type": "json_schema", "name": "a", "schema": NOTE}}
    )
    assert (item["content"][0]["text"], deltas) == (dumps(ANSWER), dumps(ANSWER) * stream)
    will_call(app, CALL)
    item, deltas = await output(tools=[{"type": "function", **TOOLS[0]["function"]}])
    assert (item["name"], json.loads(item["arguments"])) == CALL
    assert not stream or json.loads(deltas) == CALL[1]
