"""`allowed_tools`, a schema beside `json_object`, and custom tools with a grammar."""

import json
import re

import openai
import pytest
from gadserve.answer.options import Options
from gadserve.answer.task import Ask, Task, Tools
from gadserve.constraint.spec import Spec
from gadserve.gateway import custom_tools

from tests.asking import MASK, events_of, respond, streaming, user
from tests.toy import closed

REMOVE = "Use remove_file to remove the file old.txt."
FILES = [
    {"name": name, "parameters": closed(name={"enum": ["old.txt"]})}
    for name in ("remove_file", "show_file")
]
SUM = 'start: NUM " " OP " " NUM\nOP: "+" | "-"\nNUM: /[0-9]{1,3}/\n'
FERRY = "The ferry leaves pier 6 at 09:30 UTC on 4 March 2027. Answer in JSON."
PIER = closed(pier_no={"type": "integer", "minimum": 1, "maximum": 9})


def chat_choice(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


def chat_tools():
    return [{"type": "function", "function": each} for each in FILES]


def custom(syntax, definition):
    form = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "calc", "description": "Evaluate", "format": form}


def call_custom(server, stream, tool):
    return respond(
        server,
        stream,
        model=server.model,
        input="Write the sum of 14 and 9 as an expression, such as 1 + 2.",
        tools=[tool],
        tool_choice={"type": "custom", "name": "calc"},
        max_output_tokens=64,
        extra_body=MASK,
    )


@streaming
def test_chat_calls_only_an_allowed_tool(server, stream):
    reply = server.openai.chat.completions.create(
        model=server.model,
        messages=[user(REMOVE)],
        tools=chat_tools(),
        tool_choice=chat_choice("required", "show_file"),
        parallel_tool_calls=False,
        extra_body=MASK,
        max_tokens=60,
        stream=stream,
    )
    messages = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    names = [call.function.name for message in messages for call in message.tool_calls or ()]
    assert list(filter(None, names)) == ["show_file"]


@streaming
def test_responses_call_only_an_allowed_tool(server, stream):
    only = [{"type": "function", "name": "show_file"}]
    response = respond(
        server,
        stream,
        model=server.model,
        input=REMOVE,
        tools=[{"type": "function", **each} for each in FILES],
        tool_choice={"type": "allowed_tools", "mode": "required", "tools": only},
        parallel_tool_calls=False,
        extra_body=MASK,
        max_output_tokens=60,
    )
    assert [(item.type, item.name) for item in response.output] == [("function_call", "show_file")]
    assert (len(response.tools), response.tool_choice.type) == (2, "allowed_tools")


def test_allowed_tools_in_auto_mode_admit_prose_and_no_other_call(server):
    def call(name):
        return (
            f'<tool_call>\n{{"name": "{name}", "arguments": {{"name": "old.txt"}}}}\n</tool_call>'
        )

    body = {"tools": chat_tools(), "tool_choice": chat_choice("auto", "show_file")}
    body["texts"] = ["No.", call("show_file"), call("remove_file")]
    results = server.http.post("/v1/grammars/check", json=body).json()["results"]
    assert [result["grammar"] for result in results] == [True, True, False]


@pytest.mark.parametrize(
    "choice", [chat_choice("auto", "other"), chat_choice("required"), chat_choice("x", "show_file")]
)
def test_allowed_tools_that_make_no_sense_are_refused(server, choice):
    response = server.chat(REMOVE, tools=chat_tools(), tool_choice=choice)
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tool_choice")


@pytest.mark.parametrize(
    "beside", [{"schema": PIER}, {"json_schema": {"name": "pier", "schema": PIER}}]
)
def test_a_schema_beside_json_object_is_enforced(server, beside):
    form = {"type": "json_object", **beside}
    choice = server.choice(FERRY, response_format=form, temperature=0, max_tokens=30)
    assert json.loads(choice["message"]["content"]) == {"pier_no": 6}


def test_a_schema_beside_json_object_is_enforced_for_responses(server):
    text = {"format": {"type": "json_object", "schema": PIER}}
    given = {"model": server.model, "input": FERRY, "temperature": 0, "max_output_tokens": 30}
    assert json.loads(respond(server, False, text=text, **given).output_text) == {"pier_no": 6}
    text["format"]["schema"] = "PIER"
    with pytest.raises(openai.BadRequestError, match=r"text\.format"):
        respond(server, False, text=text, **given)


@streaming
@pytest.mark.parametrize(
    ("syntax", "definition", "fits"),
    [
        ("lark", SUM, r"\d{1,3} [+-] \d{1,3}"),
        ("regex", r'"é[0-9]"\n\\', r'"é\d"\n\\'),  # JSON has to escape these.
    ],
    ids=["lark", "regex"],
)
def test_a_custom_tools_input_fits_its_grammar(server, stream, syntax, definition, fits):
    response = call_custom(server, stream, custom(syntax, definition))
    (call,) = response.output
    assert (call.type, call.name) == ("custom_tool_call", "calc")
    assert re.fullmatch(fits, call.input)
    assert response.verification["attempts"] == 1
    assert response.tools[0].format.definition == definition


def test_a_custom_tools_input_is_streamed_as_such(server):
    body = {"input": "Go.", "tools": [custom("regex", "ab")], "tool_choice": "required"}
    body |= {"parallel_tool_calls": False, "stream": True, "max_output_tokens": 50, **MASK}
    events = events_of(server.http.post("/v1/responses", json=body))
    deltas = (e["delta"] for e in events if e["type"] == "response.custom_tool_call_input.delta")
    assert "".join(deltas) == "ab"


@pytest.mark.parametrize(
    "tool", [custom("lark", "start: NO"), custom("regex", "("), custom("x", "")]
)
def test_a_malformed_grammar_is_refused_by_its_tools_name(server, tool):
    with pytest.raises(openai.BadRequestError, match=r"The tool .?'calc"):
        call_custom(server, False, tool)


async def test_the_checker_holds_an_input_to_its_grammar_where_no_mask_does(engine):
    grammar = {"syntax": "lark", "definition": SUM}
    schema = closed(input={"type": "string", "x-grammar": grammar, "x-check": {}})
    ask = Ask(Options(), tools=Tools({"calc": schema}, True, None, lambda text: [("calc", text)]))
    await custom_tools.compile_grammars(ask, engine.constraints)
    anything = json.dumps({"type": "structural_tag", "format": {"type": "any_text"}})
    task = await Task.prepare(ask, Spec("structural_tag", anything, tools=True), engine.constraints)
    for text, checks in (("14 + 9", []), ("14 * 9", ["grammar"])):
        outcome = await task.review()(json.dumps({"input": text}).encode(), final=True)
        assert [violation.check for violation in outcome.violations] == checks
