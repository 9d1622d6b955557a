"""The routes whose requests drop our fields: Anthropic's, Cohere's and the one for tokens."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response

from gadserve.engine.call import Call
from gadserve.errors import ApiError
from gadserve.gateway import bodies, replies, streams
from gadserve.gateway.exchange import this_exchange
from gadserve.gateway.requests import Gateway

Create = Callable[..., Awaitable[Any]]
_NOT_READ = "is not read on this route, so nothing would be constrained. Use {}."


async def chat(gateway: Gateway, create: Create, request: Any, raw_request: Any = None) -> Any:
    """vLLM has made `request`, a chat request, of the body. Its route turns a raise into a 500."""
    body = await raw_request.json() if raw_request else {}
    try:
        if not (request.response_format or gateway.defaults.observe):
            unread = ("output_format", "structured_outputs")
            unread += ("response_format",) * this_exchange().wire.prefills
            bodies.refuse(body, unread, _NOT_READ.format("the API's own format field"))
        request.model_extra.update(_our_fields(body))
        return await gateway.handle(replies.chat, create, request, raw_request)
    except ApiError as error:
        this_exchange().refusal = error
        return create_error_response(error.code)


async def tokens(gateway: Gateway, serve: Create, request: Any, raw_request: Any = None) -> Any:
    """The gateway reads the completion request that asks for the same."""
    body, params = await raw_request.json() if raw_request else {}, request.sampling_params
    if not gateway.defaults.observe:
        reason = _NOT_READ.format("sampling_params.structured_outputs")
        bodies.refuse(body, (*bodies.OPENAI_CONSTRAINTS, "tools"), reason)
        bodies.refuse(body, ("scratchpad", "on_bad_call"), "has no meaning on the tokens route.")
    fields = _our_fields(body)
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

    return await gateway.handle(_tokens_reply, create, alike, raw_request)


async def _tokens_reply(call: Call, result: Any) -> Any:
    if not isinstance(result, AsyncGenerator):
        return result
    lines = streams.amended(call, result, lambda line: [line], replies.error_lines)
    return await streams.opened(call, lines)


def _our_fields(body: dict[str, Any]) -> dict[str, Any]:
    return {name: body[name] for name in bodies.OUR_FIELDS if body.get(name) is not None}
