"""Custom tools with a grammar. vLLM shows one to the model as a function of a single string."""

from collections.abc import Callable
from functools import partial
from typing import Any

from openai.types.shared.custom_tool_input_format import Grammar
from pydantic import ValidationError
from vllm.tool_parsers import utils

from gadserve.answer.constraints import Constraint, Constraints, naming_tool
from gadserve.checks.custom import explain
from gadserve.constraint.json.grammars import KEYWORD, StringGrammar
from gadserve.constraint.spec import Spec, Trial
from gadserve.errors import InvalidConstraint
from gadserve.integration.hooks import around, require
from gadserve.request.parsed import ParsedRequest

_HIDDEN = "gadserve_format"


def install() -> None:
    """The prompt, the tool parser's grammar and our checks all read this one function."""
    require("tool utilities", utils)
    around(utils, "custom_tool_as_function_dict", _with_grammar)


def hide_grammars(body: dict[str, Any]) -> None:
    """Carry each grammar past the validation of vLLM 0.32, which refuses it."""
    for tool in body["tools"] if isinstance(body.get("tools"), list) else ():
        form = tool.get("format") if isinstance(tool, dict) else None
        if isinstance(form, dict) and (tool.get("type"), form.get("type")) == ("custom", "grammar"):
            tool[_HIDDEN] = tool.pop("format")


def restore_grammars(request: Any) -> None:
    for tool in request.tools:
        if form := (tool.model_extra or {}).pop(_HIDDEN, None):
            with naming_tool(getattr(tool, "name", tool.type)):
                try:
                    tool.format = Grammar.model_validate(form)
                except ValidationError as fault:
                    raise InvalidConstraint(f"Its format is malformed: {explain(fault)}.") from None


async def compile_grammars(parsed: ParsedRequest, constraints: Constraints) -> None:
    """Refuse a malformed grammar by its tool's name, and give the checker its judges."""
    for name, schema in parsed.tools.parameters.items() if parsed.tools else ():
        properties = schema.get("properties")
        payload = isinstance(properties, dict) and properties.get(utils.CUSTOM_TOOL_INPUT_KEY)
        if not (isinstance(payload, dict) and KEYWORD in payload):
            continue
        with naming_tool(name):
            grammar = StringGrammar.read(payload[KEYWORD])
            kind: Any = "regex" if grammar.syntax == "regex" else "grammar"
            compiled = await constraints.get(Spec(kind, grammar.definition), parsed.label)
        parsed.sources.prepared[grammar] = partial(_fit, constraints, compiled)


async def _fit(constraints: Constraints, compiled: Constraint, texts: list[bytes]) -> list[bool]:
    return [
        fits for fits, _ in await constraints.sandbox.admits(Trial(compiled.built.program, texts))
    ]


def _with_grammar(as_function: Callable[[Any], dict[str, Any]], tool: Any) -> dict[str, Any]:
    function = as_function(tool)
    if tool.format and tool.format.type == "grammar":
        # The grammar is the tool's language. Where it changes what was meant, `overruled` says so.
        function["parameters"]["properties"][utils.CUSTOM_TOOL_INPUT_KEY] = {
            "type": "string",
            KEYWORD: {"syntax": tool.format.syntax, "definition": tool.format.definition},
            "x-check": {"enforce": "steer"},
        }
    return function
