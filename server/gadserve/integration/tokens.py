"""Read the bytes of a model's tokens from whichever tokenizer vLLM has loaded."""

from typing import Any

from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend
from xgrammar import TokenizerInfo

from gadserve.constraint.vocabulary import Vocabulary


def load_vocabulary(config: VllmConfig) -> Vocabulary:
    tokenizer = cached_tokenizer_from_config(config.model_config)
    size = config.model_config.get_vocab_size()
    is_tekken = getattr(tokenizer, "is_tekken", False)
    tokens, stops = _tekken(tokenizer) if is_tekken else _as_vllm_reads(config, tokenizer, size)
    # vLLM takes only one of the model's end tokens.
    more = config.model_config.try_get_generation_config().get("eos_token_id") or []
    stops = sorted({*stops, *([more] if isinstance(more, int) else more)})
    added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {*tokenizer.all_special_ids, *(i for i, token in added.items() if token.special)}
    padded = tokens[:size] + [b""] * (size - len(tokens))
    return Vocabulary(TokenizerInfo(padded, vocab_size=size, stop_token_ids=stops), special)


def _as_vllm_reads(config: VllmConfig, tokenizer: Any, size: int) -> tuple[list[bytes], list[int]]:
    backend = XgrammarBackend(config, tokenizer, size)
    # Where vLLM has both, `compiler` has blanks for the special tokens.
    compiler = getattr(backend, "full_vocab_compiler", backend.compiler)
    info = compiler.compile_regex("a").tokenizer_info
    return info.decoded_vocab, info.stop_token_ids


def _tekken(tokenizer: Any) -> tuple[list[bytes], list[int]]:
    """vLLM's own table has U+FFFD for each token that is a part of a character."""
    from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy  # Slow to import.

    tekken, keep = tokenizer.tokenizer, SpecialTokenPolicy.KEEP
    return [tekken.id_to_byte_piece(i, keep) for i in range(tekken.n_words)], [tekken.eos_id]
