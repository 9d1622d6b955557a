"""`POST /v1/grammars/check`: test texts against a constraint. It runs no model."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.utils.api_utils import with_cancellation

from gadserve.answer import samples
from gadserve.answer.task import Task
from gadserve.checks.custom import explain
from gadserve.engine.params import spec_of
from gadserve.errors import ApiError
from gadserve.gateway.requests import Gateway, constraint_of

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
    call = await gateway.read(chat)
    if call is None:
        raise ApiError("Give a constraint, such as response_format.", param="response_format")
    if call.ask.tools:
        chat = gateway.parser(chat).adjust_request(chat)
    spec = spec_of(constraint_of(chat), call.ask, gateway.vllm)
    task = await Task.prepare(call.ask, spec, gateway.constraints)
    results = await samples.judge_texts(task, request.texts, gateway.constraints.sandbox)
    return {"results": results, "constraints": samples.sorting(task)}
