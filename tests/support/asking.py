"""What the tests of the routes ask for, and one way to ask it of each API through its real SDK."""

import json
from dataclasses import dataclass, field

import anthropic
import pytest

from tests.support.toy import closed

streaming = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
TEAM = "zx-417"  # No model would write this unless `context` reached the server.
MASK = {"alignment": {"mode": "mask"}, "temperature": 0}  # Quick, and the same on every run.
TEAMS = {"context": {"teams": [TEAM]}, **MASK}
TICKET = closed(team={"type": "string", "x-check": {"in": "teams", "enforce": "steer"}})
ESSAY = "Write a long essay on the history of Rome, in full sentences."
NEVER = {"const": 1, "x-check": {"rule": "false"}}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def shaped(schema):
    return {"response_format": {"type": "json_schema", "json_schema": named(schema)}}


def named(schema):
    return {"name": "routes", "schema": schema}


def events_of(response):
    assert response.status_code == 200, response.text
    lines = (line[6:] for line in response.text.split("\n") if line.startswith("data: "))
    return [json.loads(line) for line in lines if line != "[DONE]"]


def claude(server, **options):
    """vLLM reads the key from `Authorization` alone."""
    return anthropic.Anthropic(base_url=server.url, auth_token=server.api_key, **options)


@dataclass
class Reply:
    text: str
    verification: dict
    alignment: dict
    calls: list = field(default_factory=list)  # Of name and arguments.


def ask_chat(server, stream, messages, schema=None, tools=(), max_tokens=60, **extra):
    """`tools` maps names to parameters, and one of them must be called."""
    given = {"model": server.model, "messages": messages, "max_tokens": max_tokens}
    given |= shaped(schema) if schema else {}
    if tools:
        functions = [{"name": name, "parameters": each} for name, each in tools.items()]
        given["tools"] = [{"type": "function", "function": each} for each in functions]
        given |= {"tool_choice": "required", "parallel_tool_calls": False}
    if messages[-1]["role"] == "assistant":
        extra |= {"continue_final_message": True, "add_generation_prompt": False}
    given["extra_body"] = {"temperature": 0} | extra
    if stream:
        with server.openai.chat.completions.stream(**given) as events:
            ours = message = events.get_final_completion().choices[0].message
    else:
        ours = server.openai.chat.completions.create(**given).choices[0]
        message = ours.message
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return Reply(message.content or "", ours.verification, ours.alignment, calls)


def ask_responses(server, stream, messages, schema=None, tools=(), max_tokens=60, **extra):
    if messages[-1]["role"] == "assistant":
        content = [{"type": "output_text", "text": messages[-1]["content"]}]
        begun = {"type": "message", "role": "assistant", "status": "incomplete", "content": content}
        messages = [*messages[:-1], begun]
    given = {"model": server.model, "input": messages, "max_output_tokens": max_tokens}
    given |= {"text": {"format": {"type": "json_schema", **named(schema)}}} if schema else {}
    if tools:
        given["tools"] = [
            {"type": "function", "name": name, "parameters": each} for name, each in tools.items()
        ]
        given |= {"tool_choice": "required", "parallel_tool_calls": False}
    response = respond(server, stream, **given, extra_body={"temperature": 0} | extra)
    made = (item for item in response.output if item.type == "function_call")
    calls = [(item.name, json.loads(item.arguments)) for item in made]
    return Reply(response.output_text, response.verification, response.alignment, calls)


def respond(server, stream, **given):
    if not stream:
        return server.openai.responses.create(**given)
    with server.openai.responses.stream(**given) as events:
        for event in events:
            if event.type == "error":
                raise RuntimeError(event.message)
        return events.get_final_response()


def ask_messages(server, stream, messages, schema=None, tools=(), max_tokens=60, **extra):
    given = {"model": server.model, "messages": messages, "max_tokens": max_tokens}
    if schema:
        given["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if tools:
        given["tools"] = [{"name": name, "input_schema": each} for name, each in tools.items()]
        given["tool_choice"] = {"type": "any", "disable_parallel_tool_use": True}
    given["extra_body"] = {"temperature": 0} | extra
    with claude(server, max_retries=0) as client:
        if stream:
            with client.messages.stream(**given) as events:
                (ours,) = [event for event in events if event.type == "message_delta"]
                message = events.get_final_message()
        else:
            ours = message = client.messages.create(**given)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    return Reply(text, ours.verification, ours.alignment, calls)


APIS = (ask_chat, ask_responses, ask_messages)
every_api = pytest.mark.parametrize("ask", APIS, ids=["chat", "responses", "messages"])
