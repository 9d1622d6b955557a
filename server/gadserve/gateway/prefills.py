"""Take a prefilled assistant message out of the prompt, to become the start of the answer."""

from collections.abc import Callable
from typing import Any

from vllm.entrypoints.openai.responses.utils import should_continue_final_message

from gadserve.engine.call import Call
from gadserve.errors import ApiError
from gadserve.gateway.exchange import this_exchange
from gadserve.gateway.prompts import field_of


def take(call: Call, request: Any, reasoning_marks: Callable[[], list[str]]) -> None:
    """Then the template and vLLM's parsers see a turn that begins as any other does."""
    turns, param = _continued(request)
    last = turns[-1] if turns else None
    if field_of(last, "role") != "assistant" or field_of(last, "tool_calls"):
        return
    text = _text(field_of(last, "content"), param)
    marks = reasoning_marks()
    reasons = field_of(last, "reasoning") or any(mark in text for mark in marks)
    if reasons and _answer_in(text, marks):
        raise ApiError("A prefill may hold reasoning or an answer, but not both.", param=param)
    if reasons:  # The constraint begins after the reasoning, so vLLM's way is right.
        return
    if len(turns) == 1:
        raise ApiError("A prefill needs a message before it.", param=param)
    turns.pop()
    call.ask.prefill = text
    if param == "messages":
        call.echo = text if request.echo else ""
        request.continue_final_message, request.add_generation_prompt = False, True
        request.echo = False


def _continued(request: Any) -> tuple[list[Any], str]:
    """Return the conversation, if its last message is to be continued, and the field it is in."""
    fields = type(request).model_fields
    if "input" in fields:
        return request.input if should_continue_final_message(request.input) else [], "input"
    if "messages" not in fields:
        return [], "prompt"
    continues = request.continue_final_message or this_exchange().wire.prefills
    turns = request.messages if continues and request.messages else [None]
    return turns[0] if isinstance(turns[0], list) else turns, "messages"  # A batch has one.


def _text(content: Any, param: str) -> str:
    parts = [content] if isinstance(content, str) else content or ()
    texts = [part if isinstance(part, str) else field_of(part, "text") for part in parts]
    if None in texts:
        raise ApiError("A prefill under a constraint must be text alone.", param=param)
    return "".join(texts)


def _answer_in(text: str, marks: list[str]) -> bool:
    """`marks` are those that start and end reasoning, or the last alone."""
    if marks and marks[-1] in text:
        return bool(text.partition(marks[-1])[2].strip())
    return bool(text.strip()) and not any(mark in text for mark in marks)
