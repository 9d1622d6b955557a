"""Read vLLM's sampling parameters. Each is honoured, or refused by name."""

import json
from typing import Any

from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

from gadserve.answer.options import refuse_open_and_closed
from gadserve.answer.task import Ask
from gadserve.constraint.spec import Kind, Spec
from gadserve.errors import ApiError, InvalidConstraint
from gadserve.rollout.settings import Learning, Sampling, Settings, Stopping
from gadserve.sampler.rows import Shaping

# For tools whose parser has no grammar: the calls are only checked.
_ANY_TEXT = json.dumps({"type": "structural_tag", "format": {"type": "any_text"}})


def source_of(given: StructuredOutputsParams | None) -> tuple[Kind, str]:
    if given is None or given.all_constraints_none():
        return "structural_tag", _ANY_TEXT
    if given.json is not None:
        return "json", given.json if isinstance(given.json, str) else json.dumps(given.json)
    if given.choice is not None:
        return "choice", json.dumps(given.choice)
    if given.regex is not None:
        return "regex", given.regex
    if given.grammar is not None:
        return "grammar", given.grammar
    if given.structural_tag is not None:
        return "structural_tag", given.structural_tag
    if not given.json_object:
        raise InvalidConstraint(
            "json_object: false is no constraint. Remove it.", param="structured_outputs"
        )
    return "json", '{"type": "object"}'


def spec_of(
    given: StructuredOutputsParams | None, ask: Ask, config: VllmConfig, keeps_special: bool = False
) -> Spec:
    """With `keeps_special`, the route's parser has asked to see special tokens."""
    if given and given.whitespace_pattern:
        raise ApiError(
            "whitespace_pattern is not supported. Use disable_any_whitespace, or leave it out.",
            param="structured_outputs.whitespace_pattern",
        )
    switches: list[Any] = [config.structured_outputs_config, *([given] if given else [])]
    compact = any(each.disable_any_whitespace for each in switches)
    forbidden = any(each.disable_additional_properties for each in switches)
    refuse_open_and_closed(ask.options.open_objects, forbidden)
    return Spec(
        *source_of(given),
        compact=compact or bool(given and given.whitespace_pattern == ""),
        closed=not ask.options.open_objects,
        tools=bool(ask.tools),
        # A language's positions rarely repeat, so it is tracked only where the guard needs it.
        tracked=not ask.language or ask.options.on_length == "close",
        special_prose=bool(ask.tools) and keeps_special,
    )


def refuse_lost_schema(own: StructuredOutputsParams | None, spec: Spec) -> None:
    """A parser may wrap the caller's schema, `own`, but it must stay where it can be checked."""
    kind, source = source_of(own)
    if kind == "json" and Spec(kind, source).parsed() not in spec.schemas():
        raise InvalidConstraint(
            "This server's parser rewrites a JSON Schema into a grammar, where it cannot be "
            "checked. Serve the model without --tool-call-parser and --reasoning-parser.",
            param="response_format",
        )


def refuse_unsupported(prompt: Any, params: SamplingParams) -> None:
    extra = params.extra_args or {}
    for name, given in (
        ("ignore_eos", params.ignore_eos),
        ("repetition_detection", params.repetition_detection),
        ("watermarking", params.watermarking),
        ("kv_transfer_params", extra.get("kv_transfer_params")),
        (
            "prompt_embeds",
            not isinstance(prompt, dict) or prompt.get("type") not in ("token", "multimodal"),
        ),
    ):
        if given:
            raise ApiError(f"{name} cannot be used with a constraint. Remove it.", param=name)


def settings_of(
    params: SamplingParams, grammar: str, room: int, scope: str, drafts: bool
) -> Settings:
    # vLLM applies these to one row a request, so a draft's rows would go without.
    one_row = params.logit_bias or params.allowed_token_ids or params.extra_args
    shaping = Shaping(
        top_k=max(params.top_k, 0),
        top_p=params.top_p,
        min_p=params.min_p,
        repetition=params.repetition_penalty,
        presence=params.presence_penalty,
        frequency=params.frequency_penalty,
    )
    sampling = Sampling(
        params.temperature,
        shaping,
        bad_words=tuple(map(tuple, params.bad_words_token_ids or ())),
        altered=bool(one_row or params.bad_words_token_ids or params.min_tokens or params.stop),
    )
    stopping = Stopping(
        params.min_tokens,
        strings=tuple(params.stop or ()),
        tokens=tuple(params.stop_token_ids or ()),
        keep_string=params.include_stop_str_in_output,
    )
    return Settings(
        grammar,
        min(params.max_tokens or room, room),
        sampling,
        stopping,
        learning=Learning(scope),
        drafts=drafts and not one_row and params.num_logprobs is None,
        forks=params.num_logprobs is None,
        live=params.output_kind == RequestOutputKind.DELTA,
    )
