"""One rollout: the rows that it asks of the sampler, and what it makes of the draws."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random

import numpy as np

from gadserve.constraint.expr import Flag
from gadserve.constraint.masks import Mask, Masker
from gadserve.constraint.reader import Cursor
from gadserve.index.matching import SpanMatcher
from gadserve.rollout.drafts import Drafter, Guess, Habits
from gadserve.rollout.endings import ending_after
from gadserve.rollout.forks import Untaken, fork
from gadserve.rollout.kinds import Score, Scout
from gadserve.rollout.messages import End, Ending, Report, RolloutRequest, Step
from gadserve.rollout.rejection import RejectionTest
from gadserve.rollout.steering import Steering
from gadserve.rollout.values import Table, Values
from gadserve.rollout.walk import Place, Walk
from gadserve.sampler.rows import Drawn, Row, Shaping

_PROSE = int(Flag.PROSE)


class Rollout:
    """In each step of the engine it is asked for a `draft`, then for `rows`, then to `absorb`."""

    def __init__(
        self,
        request: RolloutRequest,
        masker: Masker,
        matchers: Mapping[str, SpanMatcher],
        values: Values | None,
        habits: Habits,
        prompt: list[int],
    ) -> None:
        self.settings, self._start = settings, start = request.settings, request.start
        self._walk = Walk(masker, matchers, settings, start.prefix)
        # Two streams: the token at each depth has its own number, however far drafts look ahead.
        self._random, self._uniforms = Random(start.seed), list[float]()
        self._test = RejectionTest(settings, start, Random(self._random.random()))
        self._steering = Steering(values, masker, settings, start, self._test.can_reject)
        learns = settings.learning.scope is not None
        read = prompt + start.prefix
        self._drafter = Drafter(masker.vocabulary, self._walk.rules, habits, read, learns)
        self._seen: Counter[int] | None = None  # For penalties. The prompt's tokens count 0 times.
        if settings.sampling.shaping.penalises:
            self._seen = Counter(dict.fromkeys(prompt, 0))
            self._seen.update(start.prefix)
        # Only where the grammar alone decides where a text ends can a fork tell where it leads.
        stops_early = settings.stopping.strings or settings.stopping.tokens
        stops_at_value = isinstance(start.kind, Scout) and bool(start.kind.value_start)
        self._forks = settings.forks and self._test.can_reject
        self._forks &= not (stops_early or stops_at_value)
        # Of the step in flight, for each offset in its draft:
        self._places: list[Place] = []
        self._guesses: list[Guess | None] = []
        self._tables: list[Table] = []
        self._unreported: list[Step] = []
        self._untaken: deque[Untaken] = deque()
        self._mask_seconds = 0.0
        self.ending: Ending | None = None

    def draft(self, least_chance: float, longest: int) -> list[int]:
        """Return the tokens worth scoring together with the next draw."""
        walk, chance, draft = self._walk, 1.0, list[int]()
        self._places, self._guesses = [], []
        longest = min(longest, self.settings.max_tokens - len(walk.tokens) - 1)
        cursor = walk.cursor
        while self.settings.drafts and len(draft) < longest:
            place = self._look(cursor, draft)
            guess = self._drafter.guess(cursor, place.mask, draft)
            self._guesses.append(guess)
            if not guess or (chance := chance * guess.chance) < least_chance:
                break
            if cursor:
                cursor = cursor.advance(walk.vocabulary.tokens[guess.token])
                if not cursor or walk.finished(cursor):
                    break
            if walk.ends(guess.token, place):
                break
            draft.append(guess.token)
        return draft

    def rows(self, draft: list[int], pool: Callable[[Mask], int]) -> Iterator[tuple[int, Row]]:
        """Yield each row with its offset in the draft. Those of wider masks come first."""
        walk, sampling, self._tables = self._walk, self.settings.sampling, []
        shaping = sampling.shaping if sampling.shaping != Shaping() else None
        for offset in range(len(draft) + 1):
            if offset == len(self._places):
                cursor = walk.cursor and walk.cursor.advance(walk.vocabulary.text(draft[:offset]))
                self._look(cursor, draft[:offset])
            place, made = self._places[offset], self._made + offset
            while len(self._uniforms) <= made:
                self._uniforms.append(self._random.random())
            self._tables.append(table := self._table(place, first=not made))
            seen, counts = self._penalised(draft[:offset])
            uniform = self._uniforms[made]
            row = Row(0, sampling.temperature, uniform, 0, b"", b"", shaping, seen, counts)
            for wider in filter(None, (place.unchecked, place.any_passage)):
                yield offset, row._replace(mask=pool(wider))
            peeks = self._forks_at(place) or self._steering.learns_at(place)
            steered = row._replace(
                mask=pool(place.mask),
                peek=place.mask.few if peeks else b"",
                default=table.default,
                tokens=table.tokens,
                values=table.values,
            )
            yield offset, steered

    def absorb(self, count: int, results: Sequence[Drawn]) -> int:
        """Take in the first `count` draws. Return how many were used before the rollout ended."""
        remaining, used = iter(results), count
        for offset, (place, table) in enumerate(
            zip(self._places[:count], self._tables, strict=False)
        ):
            unchecked = next(remaining) if place.unchecked else None
            any_passage = next(remaining) if place.any_passage else None
            drawn = next(remaining)
            if self.settings.drafts:
                guess = self._guesses[offset] if offset < len(self._guesses) else None
                self._drafter.observe(place.cursor, place.mask, guess, int(drawn.token))
            self.ending = self._step(place, table, drawn, unchecked, any_passage)
            if self.ending:
                used = offset + 1
                break
        self._places, self._guesses = [], []
        return used

    def report(self) -> Report | None:
        if not (self.ending or (self.settings.live and self._unreported)):
            return None
        if self.ending:
            self.ending.mask_seconds = self._mask_seconds
        steps, self._unreported = self._unreported, []
        return Report(steps, self.ending)

    @property
    def _made(self) -> int:
        return len(self._walk.tokens) - len(self._start.prefix)

    def _look(self, cursor: Cursor | None, guessed: list[int]) -> Place:
        began = time.perf_counter()
        if isinstance(kind := self._start.kind, Score):
            place = self._walk.place_of_one(cursor, kind.tokens[self._made])
        else:
            place = self._walk.place(cursor, guessed)
        self._places.append(place)
        self._mask_seconds += time.perf_counter() - began
        return place

    def _forks_at(self, place: Place) -> bool:
        return self._forks and self._walk.is_searched(place)

    def _table(self, place: Place, first: bool) -> Table:
        table = self._steering.table(place)
        if first and self._start.banned:
            banned = dict.fromkeys(self._start.banned, -math.inf)
            return Table.of(table.by_token | banned, table.default)
        return table

    def _penalised(self, guessed: list[int]) -> tuple[bytes, bytes]:
        if self._seen is None:
            return b"", b""
        self._seen.update(guessed)
        pair = (np.fromiter(side, np.int32).tobytes() for side in (self._seen, self._seen.values()))
        seen, counts = pair
        for token in guessed:
            self._seen[token] -= 1
        return seen, counts

    def _step(
        self,
        place: Place,
        table: Table,
        drawn: Drawn,
        unchecked: Drawn | None,
        any_passage: Drawn | None,
    ) -> Ending | None:
        """Take one token. The last two are what the place's wider masks gave."""
        walk, token, depth = self._walk, int(drawn.token), len(self._walk.tokens)
        if not drawn.logp > -math.inf:
            return Ending(End.STUCK)
        context = self._steering.context(place, drawn)
        if context and context.novel and self._steering.may_have_chosen(place, drawn):
            return Ending(End.NOVEL, context=context)

        ends, before = walk.ends(token, place), place.cursor
        after = before if ends else before and before.advance(walk.vocabulary.tokens[token])
        ending = ending_after(walk, self.settings, self._start, token, after, ends)
        cut = ending is not None or walk.cuts(place, after)

        score, rest = self._scores(place, drawn, any_passage)
        value = table.by_token.get(token, table.default)
        verdict = self._test.step(depth, score, value, rest, cut, _is_judged(place, cut))
        step = Step(
            token,
            score,
            value,
            rest,
            drawn.kept,
            self._test.settled,
            cut,
            position=place.position if self._steering.learns_at(place) else 0,
            structural=place.structural,
            prose=bool(after and after.state.flags & _PROSE),
            passed=self._passed(place, drawn, unchecked),
            distance=int(after.state.distance) if after else 0,
            favourite=int(drawn.favourite),
            context=context,
        )
        self._unreported.append(step)
        if drawn.peeked and self._forks_at(place):
            self._untaken.append(Untaken(depth, place, table, step, drawn.peeked))
        while self._untaken and self._untaken[0].depth < step.settled:
            self._untaken.popleft()
        if verdict:
            ending = ending or Ending(End.PAUSED)
            ending.verdict = verdict
            ending.forks = [fork(walk, self.settings, untaken) for untaken in self._untaken]

        self._steering.take(drawn, cut)
        walk.take(token, after)
        if self._seen is not None:
            self._seen[token] += 1
        return ending

    def _scores(self, place: Place, drawn: Drawn, any_passage: Drawn | None) -> tuple[float, float]:
        """Return the mass of the token drawn and of the others, as the tree is to see them."""
        sampling = self.settings.sampling
        if any_passage:
            whole = any_passage.logp if sampling.greedy else any_passage.kept
        elif place.id_pending:  # The key between an id and its quote says nothing of either.
            return 0.0, -math.inf
        elif sampling.masked:
            whole = drawn.kept
        else:
            whole = drawn.best if sampling.greedy else 0.0
        return drawn.logp - whole, drawn.rest - whole

    def _passed(self, place: Place, drawn: Drawn, unchecked: Drawn | None) -> float:
        """Of the mass that the grammar allows, return the share that checks let stand."""
        if unchecked is None:
            return 0.0
        if self.settings.sampling.greedy:
            return 0.0 if place.mask.allows(int(unchecked.token)) else -math.inf
        return drawn.kept - unchecked.kept


def _is_judged(place: Place, cut: bool) -> bool:
    """Whether a draw may be rejected at this token.

    A field that a check steers is judged as a whole, which keeps the estimate of what the check
    blocked unbiased.
    """
    if place.id_pending:
        return cut
    return not place.structural and (cut or place.unchecked is None)
