"""The routes whose requests drop our fields: Anthropic's, Cohere's and the one for tokens."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response

from gadserve.engine.call import Call, current_call
from gadserve.engine.hooks import around
from gadserve.errors import ApiError
from gadserve.gateway import bodies, replies, streams
from gadserve.gateway.exchange import this_exchange
from gadserve.gateway.requests import Gateway

Create = Callable[..., Awaitable[Any]]
Reply = Callable[[Call, Any], Awaitable[Any]]
_CHUNKS = "chat_completion_stream_generator_raw"


def attach_chat(gateway: Gateway, server: Any) -> None:
    """A newer vLLM translates a stream from chunk objects, before `create` returns it."""
    reply: Reply = replies.chat
    if hasattr(server, _CHUNKS):
        around(server, _CHUNKS, _amended_chunks)
        reply = _translated_reply
    around(server, "create_chat_completion", partial(_chat, gateway, reply))


def attach_tokens(gateway: Gateway, server: Any) -> None:
    around(server, "serve_tokens", partial(_tokens, gateway))


async def _chat(
    gateway: Gateway, reply: Reply, create: Create, request: Any, raw_request: Any = None
) -> Any:
    """vLLM has made `request`, a chat request, of the body. Its route turns a raise into a 500."""
    try:
        request.model_extra.update(await _our_fields(gateway, raw_request))
        return await gateway.handle(reply, create, request, raw_request)
    except ApiError as error:
        this_exchange().refusal = error
        return create_error_response(error.code)


async def _amended_chunks(
    generate: Callable[..., AsyncGenerator[Any]], *args: Any, **kwargs: Any
) -> AsyncGenerator[Any]:
    call = current_call.get()
    async with aclosing(generate(*args, **kwargs)) as chunks:
        async for chunk in chunks:
            if not (call and getattr(chunk, "choices", None)):
                yield chunk
                continue
            for line in replies.lines(call, f"data: {chunk.model_dump_json(exclude_unset=True)}"):
                yield chunk.model_validate_json(line.removeprefix("data: "))


async def _translated_reply(call: Call, result: Any) -> Any:
    reply = _opened if isinstance(result, AsyncGenerator) else replies.chat
    return await reply(call, result)


async def _opened(call: Call, result: Any) -> Any:
    if not isinstance(result, AsyncGenerator):
        return result
    lines = streams.amended(call, result, lambda line: [line], replies.error_lines)
    return await streams.opened(call, lines)


async def _tokens(gateway: Gateway, serve: Create, request: Any, raw_request: Any = None) -> Any:
    """The gateway reads the completion request that asks for the same."""
    fields, params = await _our_fields(gateway, raw_request), request.sampling_params
    if not gateway.defaults.observe:
        bodies.refuse(fields, ("scratchpad", "on_bad_call"), "has no meaning on the tokens route.")
        _refuse_parsed_calls(request)
    if params.structured_outputs and params.structured_outputs.structural_tag:
        fields.setdefault("on_length", "error")  # It may be a rendered tool call.
    alike = CompletionRequest.model_construct(
        prompt=request.token_ids,
        stream=request.stream,
        structured_outputs=params.structured_outputs,
        **fields,
    )

    async def create(alike: Any, raw_request: Any) -> Any:
        params.structured_outputs = alike.structured_outputs
        return await serve(request, raw_request)

    return await gateway.handle(_opened, create, alike, raw_request)


def _refuse_parsed_calls(request: Any) -> None:
    context = request.parse_context if request.output_mode == "derender" else None
    if context and context.tools and context.tool_choice != "none":
        raise ApiError(
            "output_mode derender would return tool calls that were not checked as calls. "
            "Use /v1/chat/completions.",
            param="output_mode",
        )


async def _our_fields(gateway: Gateway, raw_request: Any) -> dict[str, Any]:
    body, wire = await raw_request.json() if raw_request else {}, this_exchange().wire
    if not gateway.defaults.observe:
        bodies.refuse(body, wire.unread, f"is not read on this route. Use {wire.format_field}.")
    return {name: body[name] for name in bodies.OUR_FIELDS if body.get(name) is not None}
