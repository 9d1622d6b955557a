"""Real clients against the real server. Each must pass the check on, and get a checked answer."""

import json
import os
from typing import Annotated

import instructor
import openai
import pytest
from gadserve import Enforce, In, Rule
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, ConfigDict
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or importing it would fetch a file.

PROMPT = "Which team should fix the broken checkout?"
ASK = [{"role": "user", "content": PROMPT}]
TEAM = "zx-417"  # No model would write this unless the check reached the server.
EXTRA = {"context": {"teams": [TEAM]}, "alignment": {"budget": 16}}
streaming = pytest.mark.parametrize("stream", [False, True])


class Ticket(BaseModel):
    model_config = ConfigDict(extra="forbid")
    team: Annotated[str, In("teams"), Enforce("steer")]


class Never(BaseModel):
    urgent: Annotated[bool, Rule("false")]


@streaming
def test_openai_chat(server, stream):
    given = {"model": server.model, "messages": ASK, "response_format": Ticket, "extra_body": EXTRA}
    if stream:
        with server.openai.chat.completions.stream(**given) as events:
            last = [event.chunk for event in events if event.type == "chunk"][-1]
            reply = events.get_final_completion()
        assert reply.choices[0].message.verification == last.choices[0].verification
    else:
        last = reply = server.openai.chat.completions.parse(**given)
    assert reply.choices[0].message.parsed == Ticket(team=TEAM)
    assert last.choices[0].verification["attempts"] == 1


@streaming
def test_openai_completions(server, stream):
    extra = EXTRA | {"structured_outputs": {"json": Ticket.model_json_schema()}}
    reply = server.openai.completions.create(
        model=server.model,
        prompt=[PROMPT, "Again"],
        n=2,
        max_tokens=100,
        stream=stream,
        extra_body=extra,
    )
    choices = [choice for chunk in (reply if stream else [reply]) for choice in chunk.choices]
    for index in range(4):
        own = [choice for choice in choices if choice.index == index]
        assert json.loads("".join(choice.text for choice in own)) == {"team": TEAM}
        assert own[-1].alignment["rollouts"] >= 1


@streaming
def test_openai_responses(server, stream):
    def respond(shape):
        given = {"model": server.model, "input": PROMPT, "text_format": shape, "extra_body": EXTRA}
        if not stream:
            return server.openai.responses.parse(**given)
        with server.openai.responses.stream(**given) as events:
            return events.get_final_response()

    reply = respond(Ticket)
    assert reply.output_parsed == Ticket(team=TEAM)
    assert reply.verification["attempts"] == 1
    with pytest.raises(openai.APIError, match="failed the check"):
        respond(Never)


@streaming
@pytest.mark.parametrize("choice", ["named", "required", "auto"])
def test_tools_that_are_not_strict(server, choice, stream):
    function = {"name": "route", "parameters": Ticket.model_json_schema()}
    named = {"type": "function", "function": {"name": "route"}}
    # The small model was never taught to call tools, so under `auto` it is shown what to write.
    example = '<tool_call>\n{"name": "route", "arguments": {"team": "x"}}\n</tool_call>'
    shown = [ASK[0], {"role": "assistant", "content": example}] * 2
    reply = server.openai.chat.completions.create(
        model=server.model,
        messages=shown + ASK,
        tools=[{"type": "function", "function": function}],
        tool_choice=named if choice == "named" else choice,
        temperature=0,
        max_tokens=100,
        stream=stream,
        extra_body=EXTRA,
    )
    messages = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    calls = [call.function for message in messages for call in message.tool_calls or ()]
    assert calls[0].name == "route"
    assert json.loads("".join(call.arguments or "" for call in calls)) == {"team": TEAM}


@streaming
def test_instructor(server, stream):
    client = instructor.from_openai(server.openai)
    given = {"model": server.model, "messages": ASK, "response_model": Ticket, "extra_body": EXTRA}
    ticket = list(client.create_partial(**given))[-1] if stream else client.create(**given)
    assert ticket.team == TEAM


@streaming
def test_langchain(server, stream):
    model = ChatOpenAI(
        base_url=f"{server.url}/v1", api_key=server.api_key, model=server.model, extra_body=EXTRA
    )
    chain = model.with_structured_output(Ticket)
    assert (list(chain.stream(PROMPT))[-1] if stream else chain.invoke(PROMPT)) == Ticket(team=TEAM)


@streaming
async def test_pydantic_ai(server, stream):
    provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key=server.api_key)
    settings = {"extra_body": EXTRA, "temperature": 0, "max_tokens": 200}
    agent = Agent(
        OpenAIChatModel(server.model, provider=provider),
        output_type=Ticket,
        model_settings=settings,
    )
    if stream:
        async with agent.run_stream(PROMPT) as result:
            assert await result.get_output() == Ticket(team=TEAM)
    else:
        assert (await agent.run(PROMPT)).output == Ticket(team=TEAM)


@streaming
def test_litellm(server, stream):
    import litellm

    reply = litellm.completion(
        f"hosted_vllm/{server.model}",
        ASK,
        api_base=f"{server.url}/v1",
        api_key=server.api_key,
        response_format=Ticket,
        stream=stream,
        extra_body=EXTRA,
    )
    messages = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert json.loads("".join(message.content or "" for message in messages)) == {"team": TEAM}
