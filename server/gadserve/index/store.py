"""The indexes of an API process. A source is indexed once, for every request that sends it."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import msgspec
from cachetools import LRUCache

from gadserve import limits
from gadserve.errors import ApiError
from gadserve.index.building import build
from gadserve.index.format import Index, Origins, Source
from gadserve.index.matching import Ints, SpanMatcher, Trie
from gadserve.index.places import Indexed
from gadserve.sharing import SharedWork

Builder = Callable[[bytes], Awaitable[tuple[Index, Origins]]]  # Of a source in MessagePack.
T = TypeVar("T")

_ENTRY_BYTES = 4_000
SMALL_BYTES = 32_000  # A source of this size is indexed sooner than a process is forked.


def build_encoded(encoded: bytes) -> tuple[Index, Origins]:
    return build(msgspec.msgpack.decode(encoded, type=Source))


async def _on_thread(encoded: bytes) -> tuple[Index, Origins]:
    return await asyncio.to_thread(build_encoded, encoded)


class Indexes:
    """`build_large` must stop its work when it is cancelled."""

    def __init__(self, build_large: Builder = _on_thread) -> None:
        self._build_large = build_large
        self._built: LRUCache[str, Indexed] = index_cache(Indexed.memory)
        self._building: SharedWork[Indexed] = SharedWork()
        # A source waits only for those of its own order of magnitude.
        self._lanes: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, source: Source, salt: str) -> Indexed:
        """Only requests with one `salt` share an index, or can tell by its speed that it exists."""
        try:
            encoded = msgspec.msgpack.encode(source)
        except UnicodeError:
            raise ApiError("A text to be quoted holds a lone surrogate. Remove it.") from None
        is_small = len(encoded) <= SMALL_BYTES
        key = _key(encoded, salt) if is_small else await asyncio.to_thread(_key, encoded, salt)
        if key in self._built:
            return self._built[key]
        return await self._building.join(key, partial(self._build, key, encoded, source.folds))

    async def _build(self, key: str, encoded: bytes, folds: bool) -> Indexed:
        if len(encoded) <= SMALL_BYTES:
            built = await _on_thread(encoded)
        else:
            async with self._lanes[len(encoded).bit_length() // 3]:
                built = await self._build_large(encoded)
        indexed = self._built[key] = Indexed(key, *built, folds)
        return indexed


def _key(encoded: bytes, salt: str) -> str:
    digest = hashlib.sha256(encoded)  # The encoding shows where it ends.
    digest.update(salt.encode(errors="surrogatepass"))
    return digest.hexdigest()[:32]


def index_cache(memory: Callable[[T], int]) -> LRUCache[str, T]:
    return LRUCache(
        limits.INDEX_BYTES, lambda entry: min(memory(entry) + _ENTRY_BYTES, limits.INDEX_BYTES)
    )


def compile_reading() -> None:
    """Call each kernel that judges a string once, so that no request waits for numba."""
    matcher = _tiny_matcher()
    matches = matcher.read(matcher.begin(), b"a").matches
    matcher.ended(matches)
    matcher.can_end(matches, 0)


def compile_masking(trie: Trie, characters: Ints) -> None:
    """The same for the kernel that lists tokens, which only an engine needs."""
    matcher = _tiny_matcher()
    matcher.following(matcher.begin(), trie, characters, None)


def _tiny_matcher() -> SpanMatcher:
    return SpanMatcher(build(Source(["a"], None, folds=False))[0])
