"""A host: rollouts of one engine, with the grammars, values and masks that they share."""

from __future__ import annotations

import logging
import os
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from gadserve import limits
from gadserve.constraint.exact_masks import exact_masks
from gadserve.constraint.masks import Masker
from gadserve.constraint.spec import Loading
from gadserve.constraint.stand_ins import shapes
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.index.format import Index
from gadserve.index.matching import SpanMatcher
from gadserve.index.store import compile_masking, compile_reading, index_cache
from gadserve.probation import ProbationCache
from gadserve.rollout.contexts import compile_fingerprints
from gadserve.rollout.drafts import Draft
from gadserve.rollout.guesses import Guesser
from gadserve.rollout.habits import Habits
from gadserve.rollout.messages import End, Ending, Report, RolloutRequest, Supplies
from gadserve.rollout.places import Chart
from gadserve.rollout.plan import Outlook, Plan, Pooled, Sheet
from gadserve.rollout.rollout import Rollout
from gadserve.rollout.survey import survey
from gadserve.rollout.values import Values
from gadserve.rollout.walk import Walk, chart_key
from gadserve.sampler.rows import Drawn

logger = logging.getLogger("vllm.gadserve")

K = TypeVar("K")
T = TypeVar("T")

_SCOPES = 16
_SURVEYS = 8  # That wait. An older one has been overtaken by its rollout.
_VALUE_BYTES = 4000  # For a position.


@dataclass
class _Loaded:
    masker: Future[Masker]
    size: int
    values: LRUCache[str, Values] = field(default_factory=lambda: LRUCache(_SCOPES))
    charts: LRUCache[Hashable, Chart] = field(default_factory=lambda: LRUCache(_SCOPES))

    def memory(self) -> int:
        ready = self.masker.done() and not self.masker.exception()
        size = self.masker.result().memory() if ready else self.size
        size += sum(chart.memory() for chart in self.charts.values())
        return size + _VALUE_BYTES * sum(map(len, self.values.values()))


class _Waiting(NamedTuple):
    request: RolloutRequest
    prompt: array[int]
    loaded: _Loaded
    matchers: dict[str, SpanMatcher]


class Host:
    """No method raises for a fault in one rollout: that would stop the engine for everyone."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._loader = ThreadPoolExecutor(2, "gadserve-load")
        self._slow_loader = ThreadPoolExecutor(8, "gadserve-slow", os.nice, (10,))
        vocabulary.warm()
        exact_masks(vocabulary)
        shapes(vocabulary)
        compile_fingerprints()
        compile_reading()
        compile_masking(vocabulary.trie, vocabulary.characters)
        self._grammars = ProbationCache(limits.CACHE_BYTES, _Loaded.memory)
        self._matchers: LRUCache[str, SpanMatcher] = index_cache(SpanMatcher.memory)
        self._habits: LRUCache[str, Habits] = LRUCache(_SCOPES)
        self._surveys: deque[Iterator[None]] = deque(maxlen=_SURVEYS)
        self._waiting: dict[str, _Waiting] = {}
        self._ended: dict[str, End] = {}
        self._using: dict[str, str] = {}  # Each rollout's grammar.
        self.running: dict[str, Rollout] = {}

    def __len__(self) -> int:
        return len(self.running) + len(self._waiting) + len(self._ended)

    def add(
        self, key: str, request: RolloutRequest, prompt: array[int], supplies: Supplies
    ) -> None:
        """`supplies` are those of the request's grammar and indexes that this host may lack."""
        matchers, grammar = self._matchers_of(request, supplies), request.settings.grammar
        loaded = self._grammars.get(grammar)
        if loaded is None and grammar in supplies:
            (program,) = supplies[grammar]
            loaded = _Loaded(self._load(program, request.loading), len(program))
            self._grammars.put(grammar, loaded, is_costly=request.loading == Loading.YIELDING)
        if loaded is None or matchers is None:
            self._ended[key] = End.MISSING
        else:
            self._using[key] = grammar
            self._waiting[key] = _Waiting(request, prompt, loaded, matchers)

    def ready(self, key: str) -> bool:
        """Whether the request may be scheduled. Its grammar loads off the engine's step."""
        if key in self._waiting and self._waiting[key].loaded.masker.done():
            try:
                self.running[key] = self._begin(self._waiting.pop(key))
            except Exception:
                self._fail(key)
        return key not in self._waiting

    def remove(self, key: str) -> None:
        for held in (self.running, self._waiting, self._ended):
            held.pop(key, None)
        self._grammars.measure_again(self._using.pop(key, ""))  # It grows as it loads and is used.

    def takes_drafts(self, key: str) -> bool:
        return key in self.running and self.running[key].drafts

    def draft(self, key: str, least_chance: float) -> Draft | None:
        """Return a draft for a rollout that has no draw in flight."""
        try:
            return self.running[key].draft(least_chance) if key in self.running else None
        except Exception:
            self._fail(key)
            return None

    def follow(self, key: str, tokens: list[int]) -> None:
        try:
            if key in self.running:
                self.running[key].follow(tokens)
        except Exception:
            self._fail(key)

    def plan(
        self, rooms: Mapping[str, int], pool: Pooled, least_chance: float | None = None
    ) -> tuple[Plan, dict[str, Outlook]]:
        """Return the rows of the requests that draw in this step, given the room for their drafts.

        With `least_chance`, the plan has sequels for a step that is scheduled ahead.
        """
        sheet, outlooks = Sheet(), {}
        for key, room in rooms.items():
            if rollout := self.running.get(key):
                first = len(sheet.rows)
                try:
                    rollout.plan(sheet, pool, room, least_chance)
                except Exception:
                    del sheet.rows[first:], sheet.offsets[first:]
                    self._fail(key)
                    continue
                sheet.keys.append(key)
                if outlook := rollout.sequels.outlook:
                    outlooks[key] = outlook
        return Plan.of(sheet, pool.take_uploads()), outlooks

    def absorb(self, key: str, count: int, results: Sequence[Drawn]) -> tuple[int, Report | None]:
        """Take in a request's new tokens. Return how many it used, and anything to report."""
        if rollout := self.running.get(key):
            try:
                return rollout.absorb(count, results), rollout.report()
            except Exception:
                self._fail(key)
        return count, Report([], Ending(self._ended[key]))

    def survey(self) -> bool:
        """Do a little of the work that can be done ahead. Return whether there was any."""
        if not self._surveys:
            return False
        try:
            next(self._surveys[0])
        except StopIteration:
            self._surveys.popleft()
        except Exception:
            logger.exception("The survey of a grammar failed.")
        return True

    def _load(self, program: bytes, loading: Loading) -> Future[Masker]:
        if loading != Loading.ON_DEMAND:
            is_slow = loading == Loading.YIELDING  # Its threads take only what cores have to spare.
            loader = self._slow_loader if is_slow else self._loader
            return loader.submit(Masker.precompiled, program, self._vocabulary, is_slow)
        loaded = Future[Masker]()
        try:
            loaded.set_result(Masker(program, self._vocabulary))
        except Exception as fault:
            loaded.set_exception(fault)
        return loaded

    def _begin(self, waiting: _Waiting) -> Rollout:
        request, prompt, loaded, matchers = waiting
        settings, values, habits = request.settings, None, Habits()
        if (scope := settings.learning.scope) is not None:
            values = _entry(loaded.values, scope, Values)
            values.learn(request.lessons)
            habits = _entry(self._habits, scope, Habits)
        chart = _entry(loaded.charts, chart_key(settings, matchers), Chart)
        new_walk = partial(Walk, loaded.masker.result(), chart, matchers, settings)
        walk = new_walk(request.start.prefix)
        if chart.is_new and walk.cursor:
            self._surveys.append(_survey(partial(new_walk, request.start.prefix), habits))
        return Rollout(request, walk, values, habits, prompt)

    def _matchers_of(
        self, request: RolloutRequest, supplies: Supplies
    ) -> dict[str, SpanMatcher] | None:
        """Return None if an index is missing."""
        keys = {spans.index for spans in request.settings.spans.values()}
        found = {key: self._matchers[key] for key in keys if key in self._matchers}
        for key in keys & supplies.keys() - found.keys():
            found[key] = self._matchers[key] = SpanMatcher(Index(*supplies[key]))
        return found if keys <= found.keys() else None

    def _fail(self, key: str) -> None:
        logger.exception("Rollout %s failed.", key)
        self.running.pop(key, None)
        self._ended[key] = End.FAILED


def _survey(new_walk: Callable[[], Walk], habits: Habits) -> Iterator[None]:
    """Nothing is made until the host is idle, which within the engine it never is."""
    walk = new_walk()
    yield from survey(walk, Guesser(walk, habits, [], learns=True))


def _entry(cache: LRUCache[K, T], key: K, new: Callable[[], T]) -> T:
    if key not in cache:
        cache[key] = new()
    return cache[key]
