"""Read our fields off a request before vLLM's route handles it."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from vllm.config import VllmConfig
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.utils import get_function_tools

from gadserve import languages, metrics
from gadserve.answer.constraints import Constraints
from gadserve.answer.options import Defaults, Options
from gadserve.answer.tally import Tally
from gadserve.answer.task import Ask, Tools
from gadserve.checks.base import Sources
from gadserve.config import Config
from gadserve.engine.call import Call, current_call
from gadserve.engine.params import source_of
from gadserve.engine.parsing import Parsing, is_plain
from gadserve.engine.wire import KEY
from gadserve.errors import ApiError, InvalidConstraint
from gadserve.gateway import prompts, telling
from gadserve.gateway.preparing import prepare
from gadserve.tables import Table

_GUIDED = {
    **{f"guided_{name}": name for name in ("json", "regex", "choice", "grammar")},
    "structural_tag": "structural_tag",
}
_NO_PARAMETERS = {"type": "object"}


@dataclass
class Gateway:
    vllm: VllmConfig
    constraints: Constraints
    defaults: Defaults
    config: Config
    tables: Mapping[str, Table]
    chat: Any  # vLLM's chat server, for its parsers.

    async def handle(
        self,
        reply: Callable[[Call, Any], Awaitable[Any]],
        create: Callable[..., Awaitable[Any]],
        request: Any,
        raw_request: Any = None,
    ) -> Any:
        """Run vLLM's `create`, and let `reply` add our objects to what it returns."""
        if KEY in (getattr(request, "vllm_xargs", None) or ()):
            raise ApiError(f"vllm_xargs.{KEY} is reserved. Remove it.", param="vllm_xargs")
        try:
            call = await self.read(request)
            if call:
                await prepare(call, request, self.constraints, self.chat, self.defaults.observe)
        except ApiError:
            if not self.defaults.observe:
                with Tally(_label(request), "").request():
                    raise
            call = None
        if call is None:
            return await _plainly(create, request, raw_request)
        if call.ask.tools and not _is_batch(request):
            call.render = partial(telling.prompt_after, create, request.model_copy())
        token = current_call.set(call)
        try:
            return await reply(call, await create(request, raw_request))
        finally:
            current_call.reset(token)

    async def read(self, request: Any) -> Call | None:
        """Return None for a request with no constraint."""
        extra, observe = request.model_extra or {}, self.defaults.observe
        given = constraint_of(request)
        added = {
            _GUIDED.get(name, name): extra[name]
            for name in (*_GUIDED, "language")
            if extra.get(name) is not None
        }
        tools = (
            request.tools if getattr(request, "tool_choice", None) not in (None, "none") else None
        )
        if not (given or tools or (added and not observe)):
            _refuse_orphans(extra)
            return None
        options = Options.read(extra, self.defaults)
        sources = Sources(options.context, prompts.texts_by_role(request), self.config, self.tables)
        ask = Ask(options, sources, _label(request))
        if added and not observe:
            if len(added) > 1 or given or (tools and options.language):
                raise InvalidConstraint(
                    "The request has more than one constraint. Keep one.", param=min(added)
                )
            if options.language:
                ask.language = await languages.resolve(options.language, self.config)
                added = {"grammar": ask.language.ebnf}
            request.structured_outputs = given = _structured(added, extra)
        if getattr(request, "use_beam_search", False):
            raise ApiError(
                "use_beam_search cannot be used with a constraint.", param="use_beam_search"
            )
        if tools:
            ask.tools = self._tools(request, given)
        if options.describe and not observe:
            prompts.describe(request, source_of(given) if given else None, ask)
        streams = bool(getattr(request, "stream", False)) and not getattr(
            request, "background", False
        )
        content = partial(self._content, request)
        return Call(ask, streams, content, request, parsing=Parsing(given))

    def _tools(self, request: Any, given: StructuredOutputsParams | None) -> Tools:
        shown: list[Any] = get_function_tools(request.tools)
        functions = [getattr(tool, "function", tool) for tool in shown]
        parameters = {each.name: each.parameters or _NO_PARAMETERS for each in functions}
        only_functions = all(get_function_tools([tool]) for tool in request.tools)
        kind, source = source_of(given)

        def calls(text: str) -> list[tuple[str, str]]:
            found = self._parse(request, text)[2] or ()
            return [(c.name, c.arguments) for c in found if only_functions or c.name in parameters]

        try:
            content = json.loads(source) if kind == "json" else None
        except ValueError as fault:
            raise InvalidConstraint(f"The constraint is not JSON: {fault}.") from None
        said = partial(self._content, request)
        required = only_functions and request.tool_choice != "auto"
        return Tools(parameters, required, content, calls, said, only_functions)

    def parser(self, request: Any) -> Any:
        chat = self.chat
        if chat.parser_cls is None:
            raise ApiError("tools need a server with --tool-call-parser.", param="tools")
        kwargs = chat.online_renderer.effective_chat_template_kwargs(_single(request))
        tokenizer, model = chat.renderer.tokenizer, chat.model_config
        return chat.parser_cls(
            tokenizer, request.tools, chat_template_kwargs=kwargs, model_config=model
        )

    def _content(self, request: Any, text: str) -> str:
        return self._parse(request, text)[1] or ""

    def _parse(self, request: Any, text: str) -> Any:
        """Split a text into reasoning, content and tool calls, just as the route will."""
        if self.chat.parser_cls is None or not hasattr(request, "tools"):
            return None, text, None
        tokens = self.chat.renderer.tokenizer.encode(text, add_special_tokens=False)
        auto = self.chat.enable_auto_tools
        return self.parser(request).parse(
            text, request, enable_auto_tools=auto, model_output_token_ids=tokens
        )


async def _plainly(create: Callable[..., Awaitable[Any]], request: Any, raw_request: Any) -> Any:
    token = is_plain.set(True)
    try:
        return await create(request, raw_request)
    finally:
        is_plain.reset(token)


def _is_batch(request: Any) -> bool:
    return hasattr(request, "to_chat_completion_request")


def _single(request: Any) -> Any:
    """The items of a batch share all but their messages, so the first stands for them."""
    return (
        request.to_chat_completion_request(request.messages[0]) if _is_batch(request) else request
    )


def constraint_of(request: Any) -> StructuredOutputsParams | None:
    given: StructuredOutputsParams | None = _single(request).extract_structured_outputs()
    return given


def _structured(added: dict[str, Any], extra: Mapping[str, Any]) -> StructuredOutputsParams:
    try:
        fields = added | {"whitespace_pattern": extra.get("guided_whitespace_pattern")}
        return TypeAdapter(StructuredOutputsParams).validate_python(fields)
    except ValueError:
        name = next(name for name, ours in _GUIDED.items() if ours in added)
        raise InvalidConstraint(f"{name} has the wrong type.", param=name) from None


def _refuse_orphans(extra: Mapping[str, Any]) -> None:
    """Refuse the fields that promise something even where there is no constraint."""
    alignment = extra["alignment"] if isinstance(extra.get("alignment"), dict) else {}
    for name, given in (
        ("scratchpad", extra.get("scratchpad")),
        ("alignment.probabilities", alignment.get("probabilities")),
        ("alignment.votes", alignment.get("votes") not in (None, 1)),
    ):
        if given:
            raise ApiError(f"{name} needs a constraint, such as response_format.", param=name)


def _label(request: Any) -> str:
    """The name of the schema or of the one tool, else the kind of constraint."""
    form = getattr(request, "response_format", None) or getattr(
        getattr(request, "text", None), "format", None
    )
    name = getattr(getattr(form, "json_schema", None) or form, "name", None)
    if tools := getattr(request, "tools", None):
        alone = (
            getattr(getattr(tools[0], "function", tools[0]), "name", None)
            if len(tools) == 1
            else None
        )
        name = name or alone or "tools"
    if not name and (given := getattr(request, "structured_outputs", None)):
        name = next(
            (kind for kind in ("json", "choice", "regex", "grammar") if getattr(given, kind)), None
        )
    if not name and (request.model_extra or {}).get("language"):
        name = "language"
    return metrics.label(str(name or getattr(form, "type", "unnamed")))
