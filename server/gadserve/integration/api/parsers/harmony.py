"""gpt-oss: the analysis channel is reasoning, and the constraint holds for what follows it.

vLLM folds both into one structural tag, in which the guard could not end the reasoning, and an
answer could be neither streamed nor scored as a document.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from vllm.parser.harmony import HarmonyParser
from vllm.sampling_params import StructuredOutputsParams

from gadserve.integration.api.context import Handover
from gadserve.integration.api.reasoning import Reasoning

_ANALYSIS = Reasoning("<|end|>", "<|channel|>analysis<|message|>", bridge="<|start|>assistant")
_FINAL = "<|channel|>final<|message|>"
_MISREAD = "<|channel|>final json<|message|>"  # vLLM's tag allows it, and its parser sees a call.
_END_OF_TEXT = 199999


def is_parser(parser: Any) -> bool:
    return isinstance(parser, HarmonyParser)


def readable(tokens: Sequence[int]) -> list[int]:
    """The model may end its turn with a token that Harmony would add to the answer as text."""
    return [token for token in tokens if token != _END_OF_TEXT]


def adjust(stock: Callable[[Any], Any], request: Any, handover: Handover) -> Any:
    """In the place of the parser's `adjust_request`, which is `stock`."""
    if handover.request.parsed.tools:
        request = stock(request)
    given = request.structured_outputs
    if not (handover.request.parsed.tools and given and given.structural_tag):
        handover.parsing.reasoning = replace(
            _ANALYSIS, header="" if handover.request.parsed.tools else _FINAL
        )
        return request
    handover.parsing.reasoning, handover.parsing.prose_header = _ANALYSIS, _FINAL.encode()
    tag = _after_analysis(json.loads(given.structural_tag))
    request.structured_outputs = StructuredOutputsParams(structural_tag=json.dumps(tag))
    return request


def _after_analysis(form: Any) -> Any:
    """Return a format without its analysis channel, and with each schema once."""
    match form:
        case {"type": "structural_tag"}:
            return form | {"format": _after_analysis(form["format"])}
        case {"type": "sequence", "elements": elements}:
            rest = [_after_analysis(each) for each in elements if not _is_analysis(each)]
            return form | {"elements": rest}
        case {"type": "or", "elements": elements} if all(e["type"] == "tag" for e in elements):
            alike = groupby(elements, key=lambda tag: (tag["content"], tag["end"]))
            return _any_of([_merged(list(tags)) for _, tags in alike])
        case {"type": "or", "elements": elements}:
            return _any_of([_after_analysis(each) for each in elements])
    return form


def _is_analysis(form: Any) -> bool:
    match form:
        case {"type": "optional", "content": {"elements": [{"begin": _ANALYSIS.opening}, *_]}}:
            return True
    return False


def _merged(tags: list[Any]) -> Any:
    """vLLM repeats a tool's schema for each of the twelve ways to write its header."""
    begins = dict.fromkeys(_FINAL if tag["begin"] == _MISREAD else tag["begin"] for tag in tags)
    headers = _any_of([{"type": "const_string", "value": begin} for begin in begins])
    return {"type": "sequence", "elements": [headers, tags[0] | {"begin": ""}]}


def _any_of(forms: list[Any]) -> Any:
    return {"type": "or", "elements": forms}
