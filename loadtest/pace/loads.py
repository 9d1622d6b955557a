"""The requests of each load, as vLLM's engine client gets them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gadserve.config import Config
from gadserve.request.options import Defaults, Options
from gadserve.request.parsed import ParsedRequest, Tools
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel

from loadtest.harness.client import Reply
from loadtest.harness.data import Json
from loadtest.tasks import bfcl, loads, spider, xquad
from loadtest.tasks.case import Case

MODEL = "ibm-granite/granite-4.0-350m"  # Its vocabulary has 100,352 tokens.
CASES = 32
TEMPERATURE = 0.7
NONCE = re.compile(r', "\$comment": "\d+"')
_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


@dataclass(frozen=True)
class Load:
    cases: Callable[[Path], list[Case]]
    shared_until: str  # The prompt is in the prefix cache up to this text, and new after it.
    fresh: bool = False  # No request finds its grammar compiled.


LOADS = {
    "repeated": Load(lambda root: loads.repeated(root, 0), "Message:"),
    "fresh": Load(lambda root: loads.fresh(root, 0), "Schema:", fresh=True),
    "text": Load(lambda root: loads.text(root, 0), 'field "reply".'),
    "quotes": Load(xquad.cases, "[kb-"),
    "tools": Load(bfcl.cases, "Request:"),
    "sql": Load(lambda root: spider.cases(root, loads.SQL_DATABASES), "Question:"),
    "plain": Load(lambda root: loads.plain(root, 0), "bank customer."),
}


@dataclass
class Request:
    """One case, for stock vLLM or for gadserve."""

    case: Case
    load: Load
    body: Json
    shared: list[int]
    own: list[int]
    constraint: dict[str, str]  # As `structured_outputs`.
    verdicts: dict[str, bool]

    @classmethod
    async def of(cls, case: Case, load: Load, tokenizer: Any, ours: bool) -> "Request":
        body = await case.request("checks" if ours else "grammar")
        text = tokenizer.apply_chat_template(
            body["messages"], tools=body.get("tools"), add_generation_prompt=True, tokenize=False
        )
        tokens = tokenizer.encode(text, add_special_tokens=False)
        before = text[: text.index(load.shared_until) + len(load.shared_until)]
        cut = len(tokenizer.encode(before, add_special_tokens=False))
        return cls(case, load, body, tokens[:cut], tokens[cut:], _constraint(body), {})

    def prompt(self, number: int | None) -> list[int]:
        """A numbered request has one more token, so that no cache has seen the rest."""
        return [*self.shared, *([] if number is None else [1000 + number % 90_000]), *self.own]

    async def parsed(self) -> ParsedRequest:
        options = Options.read(self.body, Defaults())
        parsed = await ParsedRequest.read(self.body, options, Config(), {}, "pace")
        functions = [tool["function"] for tool in self.body.get("tools", ())]
        schemas = {each["name"]: each["parameters"] for each in functions}
        tools = Tools(schemas, True, None, _calls, parses_all=True) if schemas else None
        return ParsedRequest(options, parsed.sources, "pace", tools, parsed.language)

    def params(self, parsed: ParsedRequest | None, number: int) -> SamplingParams:
        fields: dict[str, Any] = dict(self.constraint)
        if parsed and parsed.language:
            fields = {"grammar": parsed.language.ebnf}
        elif parsed and self.load.fresh:
            fields = {"json": f'{fields["json"][:-1]}, "$comment": "{number}"}}'}
        return SamplingParams(
            temperature=TEMPERATURE,
            max_tokens=self.case.max_tokens,
            structured_outputs=StructuredOutputsParams(**fields) if fields else None,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )

    def is_valid(self, text: str) -> bool:
        """Whether the answer fits its schema, or the query runs."""
        if text not in self.verdicts:
            calls = [{"name": name, "arguments": given} for name, given in _calls(text)]
            verdict = self.case.verdict(Reply(200, "" if calls else text, calls))
            self.verdicts[text] = bool(verdict["valid"] and not verdict.get("fails_to_run"))
        return self.verdicts[text]


def _constraint(body: Json) -> dict[str, str]:
    if "response_format" in body:
        return {"json": json.dumps(body["response_format"]["json_schema"]["schema"])}
    if "tools" in body:
        tools = ChatCompletionRequest.model_validate(body).tools
        strict = ToolStrictLevel.PARAMETER
        tag = get_model_structural_tag("hermes", tools, "required", False, strict_level=strict)
        assert tag
        return {"structural_tag": json.dumps(tag.model_dump())}
    return dict(body.get("structured_outputs", {}))


def _calls(text: str) -> list[tuple[str, str]]:
    calls = [json.loads(found) for found in _CALL.findall(text)]
    return [(call["name"], json.dumps(call["arguments"], ensure_ascii=False)) for call in calls]
