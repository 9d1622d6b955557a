"""Extend the parser of each route, for the requests that we answer."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from vllm.parser.abstract_parser import DelegatingParser, Parser
from vllm.parser.engine.adapters import ParserEngineReasoningAdapter, ParserEngineToolAdapter
from vllm.parser.harmony import HarmonyParser
from vllm.parser.mistral import MistralParser
from vllm.sampling_params import StructuredOutputsParams

from gadserve.integration.api.context import Handover, current_handover
from gadserve.integration.api.parsers import harmony, mistral, untagged
from gadserve.integration.api.parsers.streams import CallStream, delta_of
from gadserve.integration.hooks import require

_Base: Any = Parser if TYPE_CHECKING else object
_ATTRIBUTES = ("parser", "parser_cls")


def install(state: Any) -> None:
    """Replace the parser class wherever the objects of an app's state hold one."""
    require("parser", Parser)
    require("Harmony parser", HarmonyParser)
    require("delegating parser", DelegatingParser)
    require("Mistral parser", MistralParser)
    require("parser adapter", ParserEngineReasoningAdapter)
    require("parser adapter", ParserEngineToolAdapter)
    for holder in vars(state)["_state"].values():
        for name in _ATTRIBUTES:
            stock = getattr(holder, name, None)
            if isinstance(stock, type) and issubclass(stock, Parser):
                setattr(holder, name, type(stock.__name__, (_Checked, stock), {}))


class _Checked(_Base):  # type: ignore[misc]
    """For a request without a constraint or tools, this is the stock parser."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._handover = current_handover.get()
        self._output = ""
        self._calls = CallStream(partial(type(self), *args, **kwargs))

    def adjust_request(self, request: Any) -> Any:
        if (handover := self._handover) is None:
            return super().adjust_request(request)
        if harmony.is_parser(self):
            return harmony.adjust(super().adjust_request, request, handover)
        if mistral.is_parser(self):
            return mistral.adjust(self, request, handover)
        own = copy(request.extract_structured_outputs())
        request = super().adjust_request(request)
        constraint = request.extract_structured_outputs()
        if not handover.request.parsed.tools:
            handover.parsing.constraint, handover.parsing.rewritten = own, constraint != own
            return request
        if constraint is None and (tag := untagged.tag_for(self.tool_parser)):
            request.structured_outputs = StructuredOutputsParams(structural_tag=tag)
        if hasattr(self.tool_parser, "bot_token"):  # Llama's calls begin with a special token.
            request.skip_special_tokens = False
        return request

    def process_chunk(self, token_ids: Sequence[int]) -> Any:
        """Harmony alone has this method."""
        return super().process_chunk(harmony.readable(token_ids) if self._handover else token_ids)

    def parse(self, model_output: str, request: Any, *args: Any, **kwargs: Any) -> Any:
        start = self._answer_start(model_output)
        if start is None:
            return super().parse(model_output, request, *args, **kwargs)
        thought, answer = model_output[:start], model_output[start:]
        reasoning = super().parse(thought, request, *args, **kwargs)[0] if thought else None
        return reasoning, answer, None

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: Sequence[int],
        request: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        stock = partial(super().parse_delta, delta_token_ids=delta_token_ids, request=request)
        if args:
            kwargs["prompt_token_ids"] = args[0]
        if self._handover and self._handover.request.parsed.tools:
            delta = partial(stock, delta_text=delta_text, **kwargs)
            return self._calls.take(delta_text, delta_token_ids, request, kwargs["finished"], delta)
        before = len(self._output)
        self._output += delta_text if self._handover else ""
        start = self._answer_start(self._output)
        if start is None:
            return stock(delta_text=delta_text, **kwargs)
        cut = max(start - before, 0)
        thought, answer = delta_text[:cut], delta_text[cut:]
        last = stock(delta_text=thought, **kwargs | {"finished": True}) if thought else None
        reasoning = last and last.reasoning
        return delta_of(reasoning=reasoning, content=answer) if reasoning or answer else None

    def _answer_start(self, output: str) -> int | None:
        """An answer skips the parser, which would take a `<think>` in a string for markup."""
        handover = self._handover
        return (
            handover.parsing.answer_start(output)
            if handover and self._is_verbatim(handover)
            else None
        )

    def _is_verbatim(self, handover: Handover) -> bool:
        # Harmony reads ids, and an answer holds no special token.
        return not (
            handover.request.parsed.tools or handover.parsing.rewritten or harmony.is_parser(self)
        )
