"""Stream the very tool calls that were checked.

Calls are held until they have passed, so they arrive in one piece. vLLM's streaming parsers expect
a token at a time and lose arguments then, so the last piece is read by the parser of whole texts.
"""

from collections.abc import Callable, Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall
from vllm.renderers.chat_utils import make_tool_call_id


class CallStream:
    """The stream of one choice of a request with tools."""

    def __init__(self, new_parser: Callable[[], Any]) -> None:
        self._new_parser = new_parser
        self._text, self._tokens = "", list[int]()
        self._reasoning = self._content = ""  # What the client has received.

    def take(
        self,
        text: str,
        tokens: Sequence[int],
        request: Any,
        finished: bool,
        stock_delta: Callable[[], DeltaMessage | None],
    ) -> DeltaMessage | None:
        """Return what the client gets for a piece. `stock_delta` asks the streaming parser."""
        self._text += text
        self._tokens += tokens
        if finished and (rest := self._rest(request)):
            return rest
        if delta := stock_delta():
            self._reasoning += delta.reasoning or ""
            self._content += delta.content or ""
            delta.tool_calls.clear()  # Whatever looks like a call so far is not checked yet.
        return delta

    def _rest(self, request: Any) -> DeltaMessage | None:
        """Return all that has not been sent. None leaves prose under way to the stock parser."""
        reasoning, content, calls = self._new_parser().parse(
            self._text, request, enable_auto_tools=True, model_output_token_ids=self._tokens
        )
        if self._content and not calls:
            return None
        shown = getattr(request, "include_reasoning", True)
        return delta_of(
            reasoning=_unsent(reasoning, self._reasoning) if shown else "",
            content=_unsent(content, self._content),
            tool_calls=[_whole_call(*numbered) for numbered in enumerate(calls or ())],
        )


def delta_of(**fields: Any) -> DeltaMessage:
    """The empty fields stay unset, which keeps them out of the stream."""
    return DeltaMessage(**{name: value for name, value in fields.items() if value})


def _unsent(whole: str | None, sent: str) -> str:
    """The two parsers may differ on the white space at the start."""
    whole = whole or ""
    if sent:
        whole, sent = whole.lstrip(), sent.lstrip()
    return whole[len(sent) :] if whole.startswith(sent) else ""


def _whole_call(index: int, call: Any) -> DeltaToolCall:
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(
        id=call.id or make_tool_call_id(), type="function", index=index, function=function
    )
