"""Every place where we step into vLLM past its public interface.

A name that vLLM has changed would be skipped in silence, and its checks with it. So each process
calls `require` on what it is about to hook, and a missing name stops the start.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import vllm

Release = tuple[int, int]
OLDEST: Release = (0, 32)
NEWEST: Release = (0, 36)


class Hook(NamedTuple):
    use: Literal["wraps", "overrides", "uses"]
    names: tuple[str, ...]
    purpose: str
    since: Release = OLDEST  # Before this release, vLLM may lack the names.


def _hook(use: Any, names: str, purpose: str, since: Release = OLDEST) -> Hook:
    return Hook(use, tuple(names.split()), purpose, since)


# By the object of vLLM's that has the names.
HOOKS: dict[str, list[Hook]] = {
    # In each API process.
    "app": [
        _hook("wraps", "openapi", "show our fields"),
        _hook("wraps", "add_exception_handler", "put a malformed request's faults in words"),
    ],
    "routes": [
        _hook(
            "uses",
            "/v1/chat/completions /v1/chat/completions/batch /v1/completions /v1/responses "
            "/v1/messages",
            "rewrite bodies and send keep-alives, by path",
        ),
    ],
    "app state": [
        _hook(
            "uses",
            "openai_serving_chat openai_serving_chat_batch openai_serving_completion "
            "openai_serving_responses anthropic_serving_messages cohere_serving_chat_v2",
            "find each route's server",
        ),
        _hook("uses", "_state", "find whatever holds a parser"),
    ],
    "scale-out state": [_hook("uses", "serving_tokens", "find the tokens route's server")],
    "chat server": [_hook("wraps", "create_chat_completion", "read our fields")],
    "batch server": [_hook("wraps", "create_batch_chat_completion", "answer each item alone")],
    "completion server": [_hook("wraps", "create_completion", "read our fields")],
    "tokens server": [_hook("wraps", "serve_tokens", "read our fields")],
    "translating server": [
        _hook("wraps", "create_chat_completion", "bring back our fields for Anthropic and Cohere"),
        _hook("wraps", "chat_completion_stream_generator_raw", "add our objects", since=NEWEST),
    ],
    "responses server": [
        _hook("wraps", "create_responses", "read our fields"),
        _hook(
            "wraps",
            "responses_full_generator responses_stream_generator "
            "responses_background_stream_generator",
            "add our objects and errors",
        ),
    ],
    "engine client": [
        _hook("wraps", "generate", "answer a constrained request by a search"),
        _hook("wraps", "shutdown", "let searches end first"),
    ],
    "output processor": [_hook("wraps", "process_outputs", "collect the rollouts' reports")],
    "tool utilities": [
        _hook("wraps", "custom_tool_as_function_dict", "keep a custom tool's grammar"),
    ],
    "parser": [
        _hook("overrides", "adjust_request", "keep the caller's constraint"),
        _hook("overrides", "parse parse_delta", "hand on the very text that was checked"),
    ],
    "delegating parser": [_hook("uses", "_apply_structural_tag", "constrain Mistral's calls")],
    "parser adapter": [_hook("uses", "_parser_engine", "recognise Mistral's parser")],
    "Mistral parser": [_hook("uses", "_is_pre_v11", "pick the format of its calls")],
    "Harmony parser": [_hook("overrides", "process_chunk", "keep an end token out of the text")],
    # In the engine's process.
    "scheduler": [
        _hook("overrides", "add_request _free_request", "start and end a rollout"),
        _hook("overrides", "_handle_blocked_waiting_request", "wait for its grammar"),
        _hook("overrides", "schedule make_spec_decoding_stats", "add our drafts"),
        _hook("uses", "current_step", "spare a rollout the step past its end"),
        _hook("uses", "num_spec_tokens", "tell whether vLLM drafts"),
        _hook("overrides", "get_grammar_bitmask", "send the step's rows"),
        _hook("overrides", "update_from_output", "take in the draws"),
        _hook("uses", "finish_requests", "stop a rollout"),
    ],
    "step": [
        _hook("uses", "pending_structured_output_tokens", "make a draw wait for the last one"),
        _hook("uses", "has_structured_output_requests", "be told vLLM's own drafts"),
    ],
    "request": [
        _hook("uses", "next_decode_eligible_step", "spare a rollout the step past its end"),
        _hook("uses", "num_stale_output_tokens", "tell whether vLLM may drop a draw"),
    ],
    "cache manager": [_hook("wraps", "get_computed_blocks", "reuse a part of a block")],
    "block pool": [_hook("uses", "_insert_block_hash", "keep a part of a block")],
    # In each worker.
    "worker": [_hook("wraps", "determine_available_memory", "reserve the sampler's memory first")],
    "model runner": [
        _hook("wraps", "sample_tokens", "take the rows and return the draws"),
        _hook("uses", "attn_groups", "tell whether drafts suit the attention backend"),
    ],
    "V1 model runner": [_hook("wraps", "_prepare_inputs _sample", "score and accept drafts")],
    "V2 model runner": [_hook("wraps", "prepare_inputs sample", "score and accept drafts")],
    "asynchronous output": [_hook("wraps", "get_output", "add the draws once they are copied")],
}
_WRAPPED = {n for hooks in HOOKS.values() for h in hooks if h.use == "wraps" for n in h.names}


class UnsupportedVllm(RuntimeError):
    pass


def require_release() -> None:
    if not OLDEST <= _release() <= NEWEST:
        raise UnsupportedVllm(f"vLLM {vllm.__version__} is installed. {_advice()}")


def require(owner: str, thing: object, has: Callable[[Any, str], bool] | None = None) -> None:
    """`thing` is vLLM's object or class. `has` looks for a name that is no attribute."""
    for hook in HOOKS[owner]:
        for name in hook.names if _release() >= hook.since else ():
            if not (has or _has)(thing, name):
                raise UnsupportedVllm(
                    f"The {owner} of vLLM {vllm.__version__} has no {name}, which gadserve "
                    f"{hook.use} to {hook.purpose}. {_advice()}"
                )


def around(thing: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method of one object by `wrapper`, which gets the method as its first argument."""
    assert name in _WRAPPED, f"List {name} in HOOKS."
    setattr(thing, name, partial(wrapper, getattr(thing, name)))


def _has(thing: object, name: str) -> bool:
    """A class has the attributes that its constructors name, too."""
    classes = thing.__mro__ if isinstance(thing, type) else ()
    constructors = (getattr(vars(each).get("__init__"), "__code__", None) for each in classes)
    return hasattr(thing, name) or any(code and name in code.co_names for code in constructors)


def _release() -> Release:
    major, minor, *_ = vllm.__version_tuple__
    return int(major), int(minor)


def _advice() -> str:
    return "Install a release of vLLM from {}.{} to {}.{}.".format(*OLDEST, *NEWEST)
