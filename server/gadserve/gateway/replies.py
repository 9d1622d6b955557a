"""Add our objects to vLLM's responses, and turn a late error into a stream's last event."""

import json
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any
from uuid import uuid4

from openai.types.responses import ResponseErrorEvent, ResponseReasoningItem
from openai.types.responses.response_reasoning_item import Content

from gadserve.engine.call import Call, current_call
from gadserve.errors import ApiError


async def chat(call: Call, result: Any) -> Any:
    """For chat completions and completions."""
    if isinstance(result, AsyncGenerator):
        return await _stream(call, result, lambda line: _lines(call, line), _error_lines)
    scratchpads = call.take_scratchpads()
    for choice in getattr(result, "choices", ()):
        for name, report in call.reports.get(choice.index, {}).items():
            setattr(choice, name, report)
        if choice.index in scratchpads:
            getattr(choice, "message", choice).reasoning = scratchpads[choice.index]
        if choice.index in call.cut:  # vLLM says tool_calls even then.
            choice.finish_reason = "length"
    return result


async def responses(call: Call, result: Any) -> Any:
    def events(event: Any) -> Iterator[Any]:
        if event.type in ("response.completed", "response.incomplete"):
            _complete(call, event.response)
        yield event

    if isinstance(result, AsyncGenerator):
        return await _stream(call, result, events, _error_events)
    _complete(call, result)
    return result


def _complete(call: Call, response: Any) -> None:
    for name, report in call.reports.get(call.choices - 1, {}).items():
        setattr(response, name, report)
    for text in call.take_scratchpads().values():
        content = [Content(type="reasoning_text", text=text)]
        item = ResponseReasoningItem(
            id=f"rs_{uuid4().hex}", type="reasoning", summary=[], content=content
        )
        response.output.insert(0, item)


async def _stream(
    call: Call,
    events: AsyncGenerator[Any],
    amend: Callable[[Any], Iterator[Any]],
    fail: Callable[[ApiError, int], Iterator[Any]],
) -> AsyncGenerator[Any]:
    """Wait until the request is known to be sound, so that a bad one gets its own status."""
    early = []
    while not (call.started or call.error) and (event := await anext(events, None)) is not None:
        early += [] if call.error else [event]
    if call.error and not call.started:
        await events.aclose()
        raise call.error

    async def amended() -> AsyncGenerator[Any]:
        current_call.set(call)  # The stream is read by another task.
        count = 0
        async with aclosing(events):
            while (
                event := early.pop(0) if early else await anext(events, None)
            ) is not None and not call.error:
                for each in amend(event):
                    count += 1
                    yield each
        for each in fail(call.error, count) if call.error else ():
            yield each

    return amended()


def _line(data: Any) -> str:
    return f"data: {json.dumps(data, ensure_ascii=False, separators=(',', ':'))}\n\n"


def _lines(call: Call, line: str) -> Iterator[str]:
    for index, text in call.take_scratchpads().items():
        chunk = json.loads(line.removeprefix("data: "))
        said = (
            {"delta": {"reasoning": text}}
            if chunk["object"].startswith("chat")
            else {"text": "", "reasoning": text}
        )
        head = {name: chunk[name] for name in ("id", "object", "created", "model")}
        yield _line(head | {"choices": [{"index": index, **said, "finish_reason": None}]})
    if call.reports and '"finish_reason":"' in line:
        chunk = json.loads(line.removeprefix("data: "))
        for choice in chunk["choices"]:
            choice |= call.reports.get(choice["index"], {})
        line = _line(chunk)
    yield line


def _error_lines(error: ApiError, count: int) -> Iterator[str]:
    yield _line(error.body())
    yield "data: [DONE]\n\n"


def _error_events(error: ApiError, count: int) -> Iterator[Any]:
    fields = {"code": error.code, "message": str(error), "param": error.param, **error.body()}
    yield ResponseErrorEvent(type="error", sequence_number=count, **fields)
