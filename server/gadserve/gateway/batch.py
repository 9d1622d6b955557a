"""`/v1/chat/completions/batch`: each conversation has its own sources, and fails alone."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic import BaseModel
from vllm.entrypoints.openai.chat_completion.protocol import (
    ChatCompletionResponse,
    ChatCompletionResponseChoice,
    ChatMessage,
)
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response

from gadserve.engine.hooks import around
from gadserve.errors import ApiError
from gadserve.gateway import bodies, replies
from gadserve.gateway.requests import Gateway

logger = logging.getLogger("vllm.gadserve")

_NO_TOOLS = "cannot be used on the batch route, which has no tools. Use /v1/chat/completions."


def attach(gateway: Gateway, server: Any) -> None:
    around(server, "create_batch_chat_completion", partial(_create, gateway))


async def _create(
    gateway: Gateway, stock: Callable[..., Awaitable[Any]], request: Any, raw_request: Any = None
) -> Any:
    extra = request.model_extra or {}
    if gateway.defaults.observe:
        return await gateway.handle(replies.chat, stock, request, raw_request)
    bodies.refuse(extra, ("tools", "on_bad_call"), _NO_TOOLS)
    if not _is_ours(request):
        return await gateway.handle(replies.chat, stock, request, raw_request)
    bodies.refuse(extra, ["stream"], "cannot be used on the batch route. Remove it.")

    async def answer(messages: list[Any]) -> Any:
        alone = request.model_copy(update={"messages": [messages]})
        try:
            return await gateway.handle(replies.chat, stock, alone, raw_request)
        except Exception as error:
            return error

    tasks = [asyncio.create_task(answer(messages)) for messages in request.messages]
    try:
        return _joined(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()


def _is_ours(request: Any) -> bool:
    form = request.response_format
    has_format = form and not (isinstance(form, dict) and form.get("type") == "text")
    has_field = any(map((request.model_extra or {}).get, bodies.OUR_FIELDS))
    return bool(has_format or request.structured_outputs or has_field)


def _joined(results: list[Any]) -> Any:
    """With no answer to keep, the first error is the response."""
    answered = [each for each in results if isinstance(each, ChatCompletionResponse)]
    if not answered:
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]
    whole = answered[0]
    whole.choices = [_choice(index, result) for index, result in enumerate(results)]
    for other in answered[1:]:
        _add_usage(whole.usage, other.usage)
    return whole


def _choice(index: int, result: Any) -> Any:
    if isinstance(result, ChatCompletionResponse):
        return result.choices[0].model_copy(update={"index": index})
    body = _error_body(result)
    nothing = ChatMessage(role="assistant", content=None)
    return ChatCompletionResponseChoice(index=index, message=nothing, finish_reason="error", **body)


def _error_body(failure: Any) -> Any:
    """`failure` is an exception, or vLLM's response for one."""
    if isinstance(failure, ApiError):
        return failure.body()
    response = create_error_response(failure) if isinstance(failure, Exception) else failure
    if response.error.code == 500 and response is not failure:
        logger.error("A conversation of a batch failed.", exc_info=failure)
    return response.model_dump()


def _add_usage(total: Any, other: Any) -> None:
    for name, amount in other:
        own = getattr(total, name)
        if isinstance(own, int) and isinstance(amount, int):
            setattr(total, name, own + amount)
        elif isinstance(own, BaseModel) and isinstance(amount, BaseModel):
            _add_usage(own, amount)
