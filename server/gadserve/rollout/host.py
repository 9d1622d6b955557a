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
from gadserve.rollout.deadline import Deadline
from gadserve.rollout.drafts import NO_SEQUELS, Draft, Sequels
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
        self.deadline = Deadline()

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
            loaded = self._load(grammar, program, request.loading)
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
        sheet = Sheet()
        for key, room in rooms.items():
            if rollout := self.running.get(key):
                first = len(sheet.rows)
                try:
                    rollout.plan(sheet, pool, room, looks_ahead=least_chance is not None)
                    sheet.keys.append(key)
                except Exception:
                    del sheet.rows[first:], sheet.offsets[first:]
                    self._fail(key)
        # Sequels come last, so that the time before the deadline goes to the rows first.
        sequels = {key: self._sequels(key, least_chance) for key in sheet.keys}
        sheet.sequels = [each.packed for each in sequels.values()]
        outlooks = {key: each.outlook for key, each in sequels.items() if each.outlook}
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

    def _sequels(self, key: str, least_chance: float | None) -> Sequels:
        if least_chance is None:
            return NO_SEQUELS
        try:
            return self.running[key].look_ahead(least_chance)
        except Exception:
            self._fail(key)
            return NO_SEQUELS

    def _load(self, grammar: str, program: bytes, loading: Loading) -> _Loaded:
        is_slow = loading == Loading.YIELDING
        if loading == Loading.ON_DEMAND:
            masker = Future[Masker]()
            try:
                masker.set_result(Masker(program, self._vocabulary))
            except Exception as fault:
                masker.set_exception(fault)
        else:
            loader = self._slow_loader if is_slow else self._loader
            masker = loader.submit(Masker.precompiled, program, self._vocabulary, is_slow)
        return self._grammars.put(grammar, _Loaded(masker, len(program)), is_slow)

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
        return Rollout(request, walk, values, habits, prompt, self.deadline)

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
