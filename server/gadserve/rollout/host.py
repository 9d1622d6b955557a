"""All the rollouts of one engine, with the grammars, values and masks that they share."""

import logging
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from gadserve import limits
from gadserve.constraint.masks import Mask, Masker
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.index.format import Index
from gadserve.index.matching import SpanMatcher
from gadserve.index.store import compile_kernels, index_cache
from gadserve.rollout.drafts import Habits
from gadserve.rollout.messages import End, Ending, Report, RolloutRequest
from gadserve.rollout.rollout import Rollout
from gadserve.rollout.values import Values
from gadserve.sampler.rows import Drawn, Row, Upload

logger = logging.getLogger("vllm.gadserve")

LONGEST_DRAFT = 31
_DRAFTS_A_STEP = 512
_SCOPES = 16
_VALUE_BYTES = 4000  # For a position.


def pool_size(most_requests: int) -> int:
    """Room for every row of a step and those of its wider masks."""
    return 3 * (most_requests + _DRAFTS_A_STEP)


class Entry(NamedTuple):
    """One request's part of a step."""

    draft: list[int]
    offsets: list[int]  # For each row, how many of the draft's tokens come before it.
    rows: list[Row]


class Plan(NamedTuple):
    entries: dict[str, Entry]
    uploads: list[Upload]


@dataclass
class _Loaded:
    masker: Future[Masker]
    size: int
    values: LRUCache[str, Values] = field(default_factory=lambda: LRUCache(_SCOPES))

    def memory(self) -> int:
        ready = self.masker.done() and not self.masker.exception()
        size = self.masker.result().memory() if ready else self.size
        return min(size + _VALUE_BYTES * sum(map(len, self.values.values())), limits.CACHE_BYTES)


class _Waiting(NamedTuple):
    request: RolloutRequest
    prompt: list[int]
    loaded: _Loaded
    matchers: dict[str, SpanMatcher]


class Host:
    """No method raises for a fault in one rollout: that would stop the engine for everyone."""

    def __init__(self, vocabulary: Vocabulary, most_requests: int) -> None:
        self._vocabulary, self._capacity = vocabulary, pool_size(most_requests)
        self._loader = ThreadPoolExecutor(2, "gadserve-load")
        self._slow_loader = ThreadPoolExecutor(8, "gadserve-slow", os.nice, (10,))
        vocabulary.warm()
        compile_kernels(vocabulary.trie, vocabulary.characters)
        self._grammars: LRUCache[str, _Loaded] = LRUCache(limits.CACHE_BYTES, _Loaded.memory)
        self._matchers: LRUCache[str, SpanMatcher] = index_cache(SpanMatcher.memory)
        self._habits: LRUCache[str, Habits] = LRUCache(_SCOPES)
        self._pool: OrderedDict[bytes, int] = OrderedDict()
        self._uploads: list[Upload] = []
        self._waiting: dict[str, _Waiting] = {}
        self._ended: dict[str, End] = {}
        self._using: dict[str, str] = {}  # Each rollout's grammar.
        self.running: dict[str, Rollout] = {}

    def __contains__(self, key: object) -> bool:
        return key in self.running or key in self._waiting or key in self._ended

    def __len__(self) -> int:
        return len(self.running) + len(self._waiting) + len(self._ended)

    def add(
        self, key: str, request: RolloutRequest, prompt: list[int], indexes: Mapping[str, Index]
    ) -> None:
        """`indexes` are those of the request's that the engine may lack."""
        matchers = self._matchers_of(request, indexes)
        loaded = self._grammars.get(request.settings.grammar)
        if loaded is None and request.program:
            loader = self._slow_loader if request.slow else self._loader
            loading = loader.submit(Masker, request.program, self._vocabulary)
            loaded = self._grammars[request.settings.grammar] = _Loaded(
                loading, len(request.program)
            )
        if loaded is None or matchers is None:
            self._ended[key] = End.MISSING
        else:
            self._using[key] = request.settings.grammar
            self._waiting[key] = _Waiting(request, prompt, loaded, matchers)

    def ready(self, key: str) -> bool:
        """Whether the request may be scheduled. Its grammar loads off the engine's step."""
        if key in self._waiting and self._waiting[key].loaded.masker.done():
            request, prompt, loaded, matchers = self._waiting.pop(key)
            with self._contained(key):
                values, habits = None, Habits()
                if (scope := request.settings.learning.scope) is not None:
                    values = loaded.values.setdefault(scope, Values())
                    values.learn(request.lessons)
                    habits = self._habits.setdefault(scope, habits)
                masker = loaded.masker.result()
                self.running[key] = Rollout(request, masker, matchers, values, habits, prompt)
        return key not in self._waiting

    def remove(self, key: str) -> None:
        for held in (self.running, self._waiting, self._ended):
            held.pop(key, None)
        # The cache measures an entry as it is stored, and a grammar grows as it loads and is used.
        if (grammar := self._using.pop(key, "")) in self._grammars:
            self._grammars[grammar] = self._grammars[grammar]

    def drafts(self, keys: Sequence[str], least_chance: float) -> dict[str, list[int]]:
        drafts, room = {}, _DRAFTS_A_STEP
        for key in filter(self.running.__contains__, keys):
            with self._contained(key):
                drafts[key] = self.running[key].draft(least_chance, min(LONGEST_DRAFT, room))
                room -= len(drafts[key])
        return drafts

    def plan(self, drafts: Mapping[str, list[int]]) -> Plan:
        """Return the rows for the requests that draw in this step, given their drafts."""
        entries = {}
        for key in filter(self.running.__contains__, drafts):
            with self._contained(key):
                offsets, rows = zip(*self.running[key].rows(drafts[key], self._pooled), strict=True)
                entries[key] = Entry(drafts[key], list(offsets), list(rows))
        uploads, self._uploads = self._uploads, []
        return Plan(entries, uploads)

    def absorb(self, key: str, count: int, results: Sequence[Drawn]) -> tuple[int, Report | None]:
        """Take in a request's new tokens. Return how many it used, and anything to report."""
        if key in self.running:
            with self._contained(key):
                return self.running[key].absorb(count, results), self.running[key].report()
        return count, Report([], Ending(self._ended[key]))

    def _matchers_of(
        self, request: RolloutRequest, indexes: Mapping[str, Index]
    ) -> dict[str, SpanMatcher] | None:
        """Return None if an index is missing."""
        keys = {spans.index for spans in request.settings.spans.values()}
        found = {key: self._matchers[key] for key in keys if key in self._matchers}
        for key in indexes.keys() - found.keys():
            found[key] = self._matchers[key] = SpanMatcher(indexes[key])
        return found if keys <= found.keys() else None

    def _pooled(self, mask: Mask) -> int:
        """Return the mask's place on the device. Only one that is not there yet is sent."""
        if mask.bits in self._pool:
            self._pool.move_to_end(mask.bits)
        else:
            full = len(self._pool) == self._capacity
            self._pool[mask.bits] = self._pool.popitem(last=False)[1] if full else len(self._pool)
            self._uploads.append(Upload(self._pool[mask.bits], mask.bits))
        return self._pool[mask.bits]

    @contextmanager
    def _contained(self, key: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            logger.exception("Rollout %s failed.", key)
            self.running.pop(key, None)
            self._ended[key] = End.FAILED
