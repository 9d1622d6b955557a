"""What the gateway, the scheduler and the workers agree on."""

from typing import Any, NamedTuple

from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend
from xgrammar import TokenizerInfo

from gadserve.constraint.vocabulary import Vocabulary
from gadserve.rollout.host import Plan

# Names a rollout's order among its `extra_args`, and its reports among its outputs.
KEY = "gadserve"
# The operator's own classes, which ours then extend.
OWN_SCHEDULER, OWN_EXTENSION = "GADSERVE_SCHEDULER_CLS", "GADSERVE_WORKER_EXTENSION_CLS"


class Sampling(NamedTuple):
    """Travels from scheduler to worker in the place of vLLM's grammar masks, and with them."""

    plan: Plan
    theirs: Any


def generates(config: VllmConfig) -> bool:
    model = config.model_config
    return bool(model.runner_type == "generate" and not model.skip_tokenizer_init)


def uses_v2_runner(config: VllmConfig) -> bool:
    return getattr(config, "use_v2_model_runner", True)  # The latest releases have no other.


def load_vocabulary(config: VllmConfig) -> Vocabulary:
    tokenizer = cached_tokenizer_from_config(config.model_config)
    size = config.model_config.get_vocab_size()
    # vLLM knows how to read each kind of tokenizer, but takes only one of the model's end tokens.
    info = XgrammarBackend(config, tokenizer, size).compiler.compile_regex("a").tokenizer_info
    more = config.model_config.try_get_generation_config().get("eos_token_id") or []
    stops = {*info.stop_token_ids, *([more] if isinstance(more, int) else more)}
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {*tokenizer.all_special_ids, *(i for i, token in added.items() if token.special)}
    whole = TokenizerInfo(
        info.decoded_vocab, vocab_size=info.vocab_size, stop_token_ids=sorted(stops)
    )
    return Vocabulary(whole, special)
