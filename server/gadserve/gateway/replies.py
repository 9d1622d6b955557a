"""Add our objects to chat completions and completions, and end a failed stream with its error."""

import json
from collections.abc import AsyncGenerator, Iterator
from functools import partial
from typing import Any

from gadserve.engine.call import Call
from gadserve.errors import ApiError
from gadserve.gateway import streams
from gadserve.gateway.exchange import this_exchange
from gadserve.gateway.wires import event


async def chat(call: Call, result: Any) -> Any:
    if isinstance(result, AsyncGenerator):
        amended = streams.amended(call, result, partial(lines, call), error_lines)
        return await streams.opened(call, amended)
    scratchpads = call.take_scratchpads()
    for choice in getattr(result, "choices", ()):
        for name, report in call.reports.get(choice.index, {}).items():
            setattr(choice, name, report)
        if choice.index in scratchpads:
            getattr(choice, "message", choice).reasoning = scratchpads[choice.index]
        if choice.index in call.cut:  # vLLM says tool_calls even then.
            choice.finish_reason = "length"
        if call.echo:
            choice.message.content = call.echo + (choice.message.content or "")
    return result


def error_lines(error: ApiError, count: int) -> list[str]:
    """A route that translates the lines would not understand an error: the middleware sends it."""
    wire = this_exchange().wire
    return [] if wire.closed else [wire.error_events(error)]


def lines(call: Call, line: str) -> Iterator[str]:
    """Yield the lines that stand for one of vLLM's."""
    for index, text in call.take_scratchpads().items():
        yield _reasoning(_chunk(line), index, text)
    if call.echo and '"role":' in line:
        line = _with_echo(_chunk(line), call.echo)
    if call.reports and '"finish_reason":"' in line:
        line = _with_reports(_chunk(line), call)
    yield line


def _chunk(line: str) -> Any:
    return json.loads(line.removeprefix("data: "))


def _reasoning(like: dict[str, Any], index: int, text: str) -> str:
    is_chat = like["object"].startswith("chat")
    said = {"delta": {"reasoning": text}} if is_chat else {"text": "", "reasoning": text}
    head = {name: like[name] for name in ("id", "object", "created", "model")}
    return event(head | {"choices": [{"index": index, **said, "finish_reason": None}]})


def _with_echo(chunk: dict[str, Any], prefill: str) -> str:
    for delta in (choice["delta"] for choice in chunk["choices"]):
        if delta.get("role"):  # A choice's first chunk.
            delta["content"] = prefill + (delta.get("content") or "")
    return event(chunk)


def _with_reports(chunk: dict[str, Any], call: Call) -> str:
    for choice in (choice for choice in chunk["choices"] if choice.get("finish_reason")):
        report = call.reports.get(choice["index"], {})
        choice |= report
        # The OpenAI SDK's stream helper keeps nothing of a later chunk but its delta.
        choice.get("delta", {}).update(report)
        if choice["index"] in call.cut:
            choice["finish_reason"] = "length"
    return event(chunk)
