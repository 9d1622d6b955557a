"""Read vLLM's sampling parameters. Each is honoured, or refused by name."""

from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

from gadserve.constraint.spec import Spec
from gadserve.errors import ApiError, InvalidConstraint
from gadserve.request.specs import source_of
from gadserve.rollout.settings import Learning, Sampling, Settings, Stopping
from gadserve.sampler.rows import Shaping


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
