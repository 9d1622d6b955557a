"""Read our fields off a request before vLLM's route handles it."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from vllm.config import VllmConfig
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.utils import get_function_tools

from gadserve.answer.constraints import Constraints
from gadserve.answer.tally import Tally
from gadserve.config import Config
from gadserve.errors import ApiError, InvalidConstraint
from gadserve.integration.api.context import Handover, RouteRequest, current_handover
from gadserve.integration.api.exchange import this_exchange
from gadserve.integration.api.parsing import Parsing, is_plain
from gadserve.integration.api.reading import custom_tools, describing, prefills, telling
from gadserve.integration.api.reading.labels import label_of
from gadserve.integration.wire import KEY
from gadserve.judging.base import Judge
from gadserve.request.options import Defaults, Options
from gadserve.request.parsed import ParsedRequest, Tools
from gadserve.request.specs import ANY_OBJECT, GUIDED, guided, source_of
from gadserve.tables import Table

Create = Callable[..., Awaitable[Any]]


@dataclass
class Gateway:
    vllm: VllmConfig
    constraints: Constraints
    defaults: Defaults
    config: Config
    tables: Mapping[str, Table]
    chat: Any  # vLLM's chat server, for its parsers.
    judge: Judge | None
    served_judge: Callable[[str], Judge]  # For a `cache_salt`.

    async def handle(
        self,
        reply: Callable[[Handover, Any], Awaitable[Any]],
        create: Create,
        request: Any,
        raw_request: Any = None,
        as_asked: Mapping[str, Any] | None = None,
    ) -> Any:
        """Run vLLM's `create`, and let `reply` add our objects to what it returns."""
        if KEY in (getattr(request, "vllm_xargs", None) or ()):
            raise ApiError(f"vllm_xargs.{KEY} is reserved. Remove it.", param="vllm_xargs")
        handover = None
        try:
            if parsed := await self.read(request):
                handover = await self._hand_over(parsed, create, request, as_asked or {})
        except ApiError:
            if not self.defaults.observe:
                with Tally(label_of(request), "").request():
                    raise
        if handover is None:
            return await _plainly(create, request, raw_request)
        this_exchange().handover = handover
        token = current_handover.set(handover)
        try:
            return await reply(handover, await create(request, raw_request))
        finally:
            current_handover.reset(token)

    async def read(self, request: Any) -> ParsedRequest | None:
        """Return None for a request with no constraint. Any other gets vLLM's field for its own."""
        extra, observes = request.model_extra or {}, self.defaults.observe
        given = constraint_of(request)
        uses_tools = getattr(request, "tool_choice", None) not in (None, "none") and request.tools
        own_fields = [] if observes else _own_constraint_fields(extra)
        if not (given or uses_tools or own_fields):
            _refuse_orphans(extra)
            return None
        options = Options.read(extra, self._defaults_for(request))
        if observes:  # Only what stock vLLM reads is checked.
            options = options.model_copy(update={"language": None, "describe": False})
        beside_tools = uses_tools and options.language
        if own_fields and (len(own_fields) > 1 or given or beside_tools):
            message = "The request has more than one constraint. Keep one."
            raise InvalidConstraint(message, param=min(own_fields))
        if getattr(request, "use_beam_search", False):
            message = "use_beam_search cannot be used with a constraint."
            raise ApiError(message, param="use_beam_search")
        label = label_of(request)
        parsed = await ParsedRequest.read(request, options, self.config, self.tables, label)
        parsed.sources.judge = self.judge
        parsed.sources.served_judge = self.served_judge(parsed.sources.salt)
        if own_fields:
            request.structured_outputs = given = _structured(own_fields[0], extra, parsed)
        if uses_tools:
            parsed = replace(parsed, tools=self._tools(request, given))
        if options.describe:
            describing.describe(request, source_of(given) if given else None, parsed)
        return parsed

    def _defaults_for(self, request: Any) -> Defaults:
        """What the operator adds to every request must not make one that was sound an error."""
        usual, is_tokens_route = self.defaults, hasattr(request, "token_ids")
        describe = usual.describe and describing.can_describe(request)
        return replace(
            usual, scratchpad=0 if is_tokens_route else usual.scratchpad, describe=describe
        )

    async def _hand_over(
        self, parsed: ParsedRequest, create: Create, request: Any, as_asked: Mapping[str, Any]
    ) -> Handover:
        prefill, render = prefills.Prefill(), None
        if not self.defaults.observe:
            prefill = prefills.take(request, partial(prefills.marks_of_reasoning, self.chat))
            await custom_tools.compile_grammars(parsed, self.constraints)
        if parsed.tools and not _is_batch(request):
            render = partial(telling.prompt_after, create, request.model_copy())
        in_background = getattr(request, "background", False)
        route_request = RouteRequest(
            replace(parsed, prefill=prefill.text),
            request,
            streams=bool(getattr(request, "stream", False)) and not in_background,
            content=partial(self._content, request),
            render=render,
            echo=prefill.text if prefill.echoed else "",
            as_asked=as_asked,
        )
        return Handover(route_request, Parsing(constraint_of(request)))

    def _tools(self, request: Any, given: StructuredOutputsParams | None) -> Tools:
        shown: list[Any] = get_function_tools(request.tools)
        functions = [getattr(tool, "function", tool) for tool in shown]
        parameters = {each.name: each.parameters or ANY_OBJECT for each in functions}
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


async def _plainly(create: Create, request: Any, raw_request: Any) -> Any:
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


def _own_constraint_fields(extra: Mapping[str, Any]) -> list[str]:
    return [name for name in (*GUIDED, "language") if extra.get(name) is not None]


def _structured(
    field: str, extra: Mapping[str, Any], parsed: ParsedRequest
) -> StructuredOutputsParams:
    fields: dict[Any, Any] = {"grammar": parsed.language.ebnf} if parsed.language else guided(extra)
    fields["whitespace_pattern"] = extra.get("guided_whitespace_pattern")
    try:
        return TypeAdapter(StructuredOutputsParams).validate_python(fields)
    except ValueError:
        raise InvalidConstraint(f"{field} has the wrong type.", param=field) from None


def _refuse_orphans(extra: Mapping[str, Any]) -> None:
    """Refuse the fields that promise something even where there is no constraint."""
    alignment = extra["alignment"] if isinstance(extra.get("alignment"), dict) else {}
    for name, given in (
        ("scratchpad", extra.get("scratchpad")),
        ("alignment.probabilities", alignment.get("probabilities")),
        ("alignment.confidence", alignment.get("confidence")),
        ("alignment.votes", alignment.get("votes") not in (None, 1)),
    ):
        if given:
            raise ApiError(f"{name} needs a constraint, such as response_format.", param=name)
