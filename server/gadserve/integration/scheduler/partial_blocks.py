"""Prefix-cache hits that end within a block, for rollouts.

vLLM reuses whole blocks only, so a fork of one token, or a prompt with the usual instructions,
would compute half a block again. Here a finished rollout leaves a cache entry for each of its last
positions, and for each in the block where it parted from the cache. vLLM's pool evicts those with
their block, and its copy-on-write gives the next request a block of its own.
"""

from array import array
from collections.abc import Callable, Container
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.core.kv_cache_utils import BlockHash, make_block_hash_with_group_id
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import Request

_POSITIONS = 64  # A search seldom goes further back.


class PartialBlocks:
    def __init__(self, manager: Any, rollouts: Container[str]) -> None:
        self._rollouts = rollouts
        self._manager, self._pool = manager, manager.block_pool
        self._group = manager.coordinator.single_type_managers[0]
        self._size: int = self._group.block_size
        self._parted: WeakKeyDictionary[Request, int] = WeakKeyDictionary()

    @staticmethod
    def fit(manager: Any) -> bool:
        """Whether the cache is plain attention, and nobody outside is told of its entries."""
        kinds = [type(group) for group in manager.coordinator.single_type_managers]
        plain = kinds == [FullAttentionManager]
        return plain and manager.enable_caching and not manager.enable_kv_cache_events

    def keep(self, request: Request) -> None:
        """Call this once the request will write no more. Its last token was never computed."""
        if request.mm_features:  # Token ids do not tell two images apart.
            return
        blocks, end = self._group.req_to_blocks[request.request_id], request.num_tokens
        parted = self._parted.get(request, end)
        last = range(max(request.num_prompt_tokens - 1, end - _POSITIONS), end)
        for length in {*range(parted, min(parted + self._size, end)), *last}:
            if length % self._size:
                key = make_block_hash_with_group_id(self._key(request, length), 0)
                self._pool._insert_block_hash(key, blocks[length // self._size], length)

    def extend(self, whole_blocks: Callable[..., Any], request: Request, *bound: int | None) -> Any:
        """Lengthen the hit that vLLM finds, unless it is bounded, as later releases allow."""
        hit = blocks, known, *rest = whole_blocks(request, *bound)
        bounded = {*bound, getattr(request, "prefix_cache_hit_limit", None)} != {None}
        ours = request.request_id in self._rollouts and not request.mm_features
        if bounded or not ours or not self._manager.prefix_cache_lookup_enabled(request):
            return hit
        self._parted[request] = known
        for length in range(min(request.num_tokens, known + self._size) - 1, known, -1):
            if partial := self._pool.get_cached_block(self._key(request, length), [0]):
                longer = self._manager.create_kv_cache_blocks(([*blocks.blocks[0], *partial],))
                return longer, length, *rest
        return hit

    def _key(self, request: Request, length: int) -> BlockHash:
        index = length // self._size
        before = request.block_hashes[index - 1] if index else request.cache_salt
        tokens = array("i", request.all_token_ids[index * self._size : length])
        return BlockHash(repr([before]).encode() + tokens.tobytes())
