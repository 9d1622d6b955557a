"""`POST /v1/grammars/check`: test texts against a constraint. It runs no model."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.utils.api_utils import with_cancellation

from gadserve.answer import samples
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.custom import explain
from gadserve.errors import ApiError
from gadserve.integration.api.reading.gateway import Gateway, constraint_of
from gadserve.request.specs import spec_of

router = APIRouter()


class GrammarCheckRequest(BaseModel, extra="allow"):
    """The constraint fields of a chat request, and the texts. `messages` may be left out."""

    texts: list[str] = []
    response_format: dict[str, Any] | None = None
    structured_outputs: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    context: dict[str, Any] | None = None
    language: dict[str, Any] | None = None
    open_objects: bool | None = None


@router.post("/v1/grammars/check", name="check_grammar", response_model=None)
@with_cancellation  # type: ignore[untyped-decorator]
async def check_grammar(request: GrammarCheckRequest, raw_request: Request) -> dict[str, Any]:
    """Say whether the mask would let each text through, and whether the checker would pass it."""
    gateway: Gateway = raw_request.app.state.gadserve
    body: dict[str, Any] = {"messages": []} | request.model_dump(
        exclude={"texts"}, exclude_none=True
    )
    try:
        chat = ChatCompletionRequest.model_validate(body)
    except (ValueError, KeyError, TypeError, AttributeError) as fault:
        raise ApiError(f"The constraint fields are malformed: {explain(fault)}") from None
    parsed = await gateway.read(chat)
    if parsed is None:
        raise ApiError("Give a constraint, such as response_format.", param="response_format")
    if parsed.tools:
        chat = gateway.parser(chat).adjust_request(chat)
    spec = spec_of(constraint_of(chat), parsed, gateway.vllm.structured_outputs_config)
    compiled = await CompiledRequest.prepare(parsed, spec, gateway.constraints)
    results = await samples.judge_texts(compiled, request.texts, gateway.constraints.sandbox)
    return {"results": results, "constraints": samples.sorting(compiled)}
