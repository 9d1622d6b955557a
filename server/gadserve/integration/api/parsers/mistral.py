"""Mistral: the caller's constraint as it was sent, and tool calls as a structural tag.

vLLM's parser folds both into a Lark grammar, where no schema could be checked.
"""

import json
import sys
from typing import Any

import regex
from vllm.parser.mistral import MistralParser
from vllm.tool_parsers.structural_tag_registry import (
    get_function_parameters,
    register_vllm_structural_tag,
)
from xgrammar import StructuralTag
from xgrammar import structural_tag as formats

from gadserve.integration.api.context import Handover
from gadserve.integration.api.reasoning import Reasoning

_CALLS, _ARGUMENTS = "[TOOL_CALLS]", "[ARGS]"
_ONE_BY_ONE, _IN_A_LIST = "gadserve_mistral", "gadserve_mistral_list"

# Each new parser compiles a pattern for each of Tekken's 1,000 special tokens, on the event loop.
# They overflow the 500 that `regex` remembers, and checking a call takes more parsers.
vars(sys.modules[regex.compile.__module__])["_MAXCACHE"] = 4096


def is_parser(parser: Any) -> bool:
    return bool(_engine(parser.tool_parser) or _engine(parser.reasoning_parser))


def adjust(parser: Any, request: Any, handover: Handover) -> Any:
    """In the place of the parser's `adjust_request`."""
    reasoner, tool_parser = parser.reasoning_parser, parser.tool_parser
    if _engine(reasoner) and reasoner.reasoning_end_str:
        handover.parsing.reasoning = Reasoning(
            reasoner.reasoning_end_str, reasoner.reasoning_start_str
        )
    if not (handover.request.parsed.tools and tool_parser):
        return request
    if engine := _engine(tool_parser):
        tool_parser.structural_tag_model = _IN_A_LIST if engine._is_pre_v11 else _ONE_BY_ONE
    request = parser._apply_structural_tag(request)
    if not engine:
        return tool_parser.adjust_request(request)
    if request.extract_structured_outputs() is None:  # The operator has turned tags off.
        request.skip_special_tokens = False
    return request


def _engine(adapter: Any) -> MistralParser | None:
    engine = getattr(adapter, "_parser_engine", None)
    return engine if isinstance(engine, MistralParser) else None


def _arguments(tool: Any) -> formats.JSONSchemaFormat:
    return formats.JSONSchemaFormat(json_schema=get_function_parameters(tool.function))


def _answer(calls: formats.Format, choice: str) -> StructuralTag:
    """The parser takes all that follows a call for a part of it, so prose comes only before."""
    if choice != "auto":
        return StructuralTag(format=calls)
    prose, maybe = formats.AnyTextFormat(excludes=[_CALLS]), formats.OptionalFormat(content=calls)
    return StructuralTag(format=formats.SequenceFormat(elements=[prose, maybe]))


def _list_of(tags: list[formats.TagFormat], separator: str, once: bool) -> formats.Format:
    return formats.TagsWithSeparatorFormat(
        tags=tags, separator=separator, at_least_one=True, stop_after_first=once
    )


def _one_by_one(tools: list[Any], _: list[Any], choice: str, *unused: Any) -> StructuralTag:
    """From version 11 of the tokenizer on: `[TOOL_CALLS]name[ARGS]{...}` for each call."""
    tags = [
        formats.TagFormat(
            begin=f"{_CALLS}{tool.function.name}{_ARGUMENTS}", content=_arguments(tool), end=""
        )
        for tool in tools
    ]
    return _answer(_list_of(tags, "", once=choice == "forced"), choice)


def _in_a_list(tools: list[Any], _: list[Any], choice: str, *unused: Any) -> StructuralTag:
    """Before version 11: `[TOOL_CALLS][{"name": ..., "arguments": {...}}, ...]`."""
    items = [
        formats.TagFormat(
            begin=f'{{"name": {json.dumps(tool.function.name)}, "arguments": ',
            content=_arguments(tool),
            end="}",
        )
        for tool in tools
    ]
    listed = _list_of(items, ", ", once=choice == "forced")
    # SentencePiece writes a space after the mark, and Tekken none.
    mark = formats.OrFormat(
        elements=[formats.ConstStringFormat(value=_CALLS + space) for space in ("", " ")]
    )
    calls = formats.TagFormat(begin="[", content=listed, end="]")
    return _answer(formats.SequenceFormat(elements=[mark, calls]), choice)


register_vllm_structural_tag(_ONE_BY_ONE)(_one_by_one)
register_vllm_structural_tag(_IN_A_LIST)(_in_a_list)
