"""`on_bad_call: tell`: the prompt in which the model has made its calls and heard them refused."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from openai.types.responses import ResponseFunctionToolCall
from vllm.exceptions import VLLMClientError

from gadserve.answer.model import Calls
from gadserve.engine.call import Call, Rendered, current_call

_NOT_RUN = "Error: this call was not run, because another call of the same turn was refused."
_ONLY_RENDER = {"stream": False, "stream_options": None, "store": False, "background": False}


async def prompt_after(
    create: Callable[..., Awaitable[Any]], request: Any, turns: list[Calls]
) -> dict[str, Any] | None:
    """Let vLLM's own route render the longer conversation, and stop it before it generates."""
    if hasattr(request, "messages"):
        longer = {"messages": [*request.messages, *_messages(turns)]}
    else:
        given = request.input
        earlier = [{"role": "user", "content": given}] if isinstance(given, str) else given
        longer = {"input": [*earlier, *_items(turns)]}
    fields = {k: v for k, v in _ONLY_RENDER.items() if k in type(request).model_fields}
    call = Call(only_renders=True)
    token = current_call.set(call)
    try:
        # The conversation may have grown too long, or the template may refuse it.
        with suppress(Rendered, ValueError, VLLMClientError, TemplateError):
            await create(request.model_copy(update=longer | fields), None)
    finally:
        current_call.reset(token)
    return call.prompt


def _numbered(turns: list[Calls]) -> Iterator[list[tuple[str, dict[str, str], str]]]:
    """Yield each turn's calls as id, function and result. Mistral's ids have nine characters."""
    for turn, calls in enumerate(turns):
        yield [
            (f"bad{turn:02}{index:04}", {k: call[k] for k in ("name", "arguments")}, _result(call))
            for index, call in enumerate(calls)
        ]


def _result(call: dict[str, Any]) -> str:
    faults = (f"{each['path'] or '/'}: {each['message']}" for each in call["violations"])
    return f"Error: the call was refused. {' '.join(faults)}" if call["violations"] else _NOT_RUN


def _messages(turns: list[Calls]) -> Iterator[dict[str, Any]]:
    for calls in _numbered(turns):
        made = [{"id": id, "type": "function", "function": function} for id, function, _ in calls]
        yield {"role": "assistant", "content": "", "tool_calls": made}
        for id, _, result in calls:
            yield {"role": "tool", "tool_call_id": id, "content": result}


def _items(turns: list[Calls]) -> Iterator[Any]:
    for calls in _numbered(turns):
        for id, function, _ in calls:
            yield ResponseFunctionToolCall.model_validate(
                {"type": "function_call", "call_id": id, **function}
            )
        for id, _, result in calls:
            yield {"type": "function_call_output", "call_id": id, "output": result}
