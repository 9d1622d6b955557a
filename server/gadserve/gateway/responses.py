"""`/v1/responses`. A stored response and a stream in the background get what a client gets."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any
from uuid import uuid4

from openai.types.responses import ResponseErrorEvent, ResponseReasoningItem
from openai.types.responses.response_reasoning_item import Content
from vllm.entrypoints.openai.responses.protocol import ResponsesResponse

from gadserve.engine.call import Call, current_call
from gadserve.engine.hooks import around
from gadserve.errors import ApiError
from gadserve.gateway import allowed_tools, custom_tools, streams
from gadserve.gateway.requests import Gateway

Method = Callable[..., Awaitable[Any]]
Streamer = Callable[..., AsyncGenerator[Any]]


def attach(gateway: Gateway, server: Any) -> None:
    around(server, "create_responses", partial(_create, gateway))
    around(server, "responses_full_generator", partial(_whole, server))
    around(server, "responses_stream_generator", partial(_events, server))
    around(server, "responses_background_stream_generator", _until_error)


async def _create(gateway: Gateway, create: Method, request: Any, raw_request: Any = None) -> Any:
    custom_tools.restore_grammars(request)
    asked = {}
    if allowed_tools.is_asked(request.tool_choice) and not gateway.defaults.observe:
        asked = {"tools": request.tools, "tool_choice": request.tool_choice}
        request.tools, request.tool_choice = allowed_tools.narrow(*asked.values())

    async def create_as_asked(*arguments: Any) -> Any:
        if call := current_call.get():
            call.asked = asked
        return await create(*arguments)

    return await gateway.handle(_reply, create_as_asked, request, raw_request)


async def _reply(call: Call, result: Any) -> Any:
    if isinstance(result, AsyncGenerator) and call.streams:
        return await streams.opened(call, result)
    _show_as_asked(call, result)
    return result


async def _whole(server: Any, generate: Method, request: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM builds and stores the response here, that of a stream too."""
    if (call := current_call.get()) is None:
        return await generate(request, *args, **kwargs)
    if call.error:  # The stream's outputs ended early, and what it has is no answer.
        raise call.error
    try:
        response = await generate(request, *args, **kwargs)
    except ApiError as error:
        if not request.background:
            raise
        return _store_failure(server, request, error)
    if isinstance(response, ResponsesResponse):
        _complete(call, response)
    return response


def _events(
    server: Any, generate: Streamer, request: Any, *args: Any, **kwargs: Any
) -> AsyncGenerator[Any]:
    events = generate(request, *args, **kwargs)
    if (call := current_call.get()) is None:
        return events

    def amend(event: Any) -> Iterator[Any]:
        _show_as_asked(call, getattr(event, "response", None))
        yield event

    def fail(error: ApiError, count: int) -> Iterator[Any]:
        _store_failure(server, request, error)
        fields = {"code": error.code, "message": str(error), "param": error.param, **error.body()}
        yield ResponseErrorEvent(type="error", sequence_number=count, **fields)

    return streams.amended(call, events, amend, fail)


async def _until_error(follow: Streamer, *args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
    """vLLM follows a stream in the background until it completes, which a failed one never does."""
    async with aclosing(follow(*args, **kwargs)) as events:
        async for event in events:
            yield event
            if event.type == "error":
                return


def _store_failure(server: Any, request: Any, error: ApiError) -> Any:
    """Return the response that was queued, if one was. Nobody else would tell it has failed."""
    stored = server.response_store.get(request.request_id) if request.background else None
    if stored and stored.status != "cancelled":
        stored.status, stored.error = "failed", error.body()["error"]
    return stored


def _show_as_asked(call: Call, response: Any) -> None:
    for name, value in call.asked.items() if isinstance(response, ResponsesResponse) else ():
        setattr(response, name, value)


def _complete(call: Call, response: Any) -> None:
    _show_as_asked(call, response)
    for name, report in call.reports.get(call.choices - 1, {}).items():
        setattr(response, name, report)
    for text in call.take_scratchpads().values():
        content = [Content(type="reasoning_text", text=text)]
        item = ResponseReasoningItem(
            id=f"rs_{uuid4().hex}", type="reasoning", summary=[], content=content
        )
        response.output.insert(0, item)
