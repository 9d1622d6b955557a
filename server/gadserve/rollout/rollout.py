"""One rollout: the rows that it asks of the sampler, and what it makes of the draws."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from random import Random

import numpy as np

from gadserve.constraint.expr import Flag
from gadserve.constraint.masks import Mask, Masker
from gadserve.constraint.reader import Cursor
from gadserve.rollout.contexts import fingerprint
from gadserve.rollout.drafts import Drafter, Guess, Habits
from gadserve.rollout.endings import ending_after
from gadserve.rollout.forks import Untaken, fork
from gadserve.rollout.messages import Context, End, Ending, Order, Report, Step
from gadserve.rollout.trial import Trial
from gadserve.rollout.values import NO_VALUES, Table, Values
from gadserve.rollout.walk import Place, Walk
from gadserve.sampler.rows import Drawn, Row, Shaping

_PROSE = int(Flag.PROSE)
_NO_REGRET = -1e-6
_HALF = math.log(0.5)


class Rollout:
    def __init__(
        self, order: Order, masker: Masker, values: Values | None, habits: Habits, prompt: list[int]
    ) -> None:
        self.settings, self._start, self._values = order.settings, order.start, values
        self._walk = Walk(masker, self.settings, self._start.prefix)
        # Two streams: the token at each depth has its own number, however far drafts look ahead.
        self._random, self._uniforms = Random(self._start.seed), list[float]()
        self._trial = Trial(self.settings, self._start, Random(self._random.random()))
        learn = self.settings.scope is not None
        read = prompt + self._start.prefix
        self._drafter = Drafter(masker.vocabulary, self._walk.rules, habits, read, learn)
        self._seen = Counter(dict.fromkeys(prompt, 0)) if self.settings.shaping.penalises else None
        if self._seen is not None:
            self._seen.update(self._start.prefix)
        # While a greedy answer has cost no regret, nothing may steer it.
        self._pristine = self._start.pristine and not self.settings.temperature
        # Only a rejection can correct a value that is too high.
        self._hopeful = self._start.test or self._start.give_up is not None
        self._novel = self._start.novel
        self._places: list[Place] = []
        self._guesses: list[Guess | None] = []
        self._tables: list[Table] = []
        self._steps: list[Step] = []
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
        """Yield each row with its offset in the draft. Probes of wider masks come first."""
        settings, walk, self._tables = self.settings, self._walk, []
        for offset in range(len(draft) + 1):
            if offset == len(self._places):
                cursor = walk.cursor and walk.cursor.advance(walk.vocabulary.text(draft[:offset]))
                self._look(cursor, draft[:offset])
            place, made = self._places[offset], len(walk.tokens) - len(self._start.prefix) + offset
            while len(self._uniforms) <= made:
                self._uniforms.append(self._random.random())
            self._tables.append(table := self._table(place, first=not made))
            shaping = settings.shaping if settings.shaping != Shaping() else None
            seen, counts = self._penalised(draft[:offset])
            row = Row(
                0, settings.temperature, self._uniforms[made], 0, b"", b"", shaping, seen, counts
            )
            for wider in filter(None, (place.unchecked, place.any_passage)):
                yield offset, row._replace(mask=pool(wider))
            yield (
                offset,
                row._replace(
                    mask=pool(place.mask),
                    peek=place.mask.few if self._forks_at(place) or self._learns_at(place) else b"",
                    default=table.default,
                    tokens=table.tokens,
                    values=table.values,
                ),
            )

    def absorb(self, count: int, results: Sequence[Drawn]) -> int:
        """Take in the first `count` draws. Return how many were used before the rollout ended."""
        remaining = iter(results)
        for used, (place, table) in enumerate(
            zip(self._places[:count], self._tables, strict=False), 1
        ):
            probe = next(remaining) if place.unchecked else None
            anywhere = next(remaining) if place.any_passage else None
            drawn = next(remaining)
            if self.settings.drafts:
                guess = self._guesses[used - 1] if used <= len(self._guesses) else None
                self._drafter.observe(place.cursor, place.mask, guess, int(drawn.token))
            self.ending = self._step(place, table, drawn, probe, anywhere)
            if self.ending:
                count = used
                break
        self._places, self._guesses = [], []
        return count

    def report(self) -> Report | None:
        if not (self.ending or (self.settings.live and self._steps)):
            return None
        if self.ending:
            self.ending.mask_seconds = self._mask_seconds
        steps, self._steps = self._steps, []
        return Report(steps, self.ending)

    def _look(self, cursor: Cursor | None, guessed: list[int]) -> Place:
        began = time.perf_counter()
        if script := self._start.script:
            token = script[len(self._walk.tokens) - len(self._start.prefix)]
            only = self._walk.masker.of(np.arange(self._walk.vocabulary.size) == token)
            place = Place(cursor, only, None, True, 0)
        else:
            place = self._walk.place(cursor, guessed)
        self._places.append(place)
        self._mask_seconds += time.perf_counter() - began
        return place

    def _forks_at(self, place: Place) -> bool:
        """Whether a search may branch here, and only the grammar decides where a token leads."""
        settings = self.settings
        plain = not (settings.stop or settings.stop_tokens or self._start.until)
        settled = settings.horizon == 0 or (settings.open_cuts and place.open)
        formal = self._is_formal(place)
        return settings.forks and self._hopeful and plain and not (settled or formal or place.tied)

    def _table(self, place: Place, first: bool) -> Table:
        table = NO_VALUES
        if self._values and self._learns_at(place) and not (self._pristine or self._novel):
            optimistic = self._hopeful and not self._is_formal(place)
            table = self._values.table(place.position, self.settings.beta, optimistic)
        if first and self._start.banned:
            return Table.of(
                table.by_token | dict.fromkeys(self._start.banned, -math.inf), table.default
            )
        return table

    def _is_formal(self, place: Place) -> bool:
        return bool(self.settings.field_cuts and place.cursor and place.cursor.in_key)

    def _learns_at(self, place: Place) -> bool:
        """No search corrects a value that steers a key, so it may choose the spelling alone."""
        if not (self.settings.beta and place.position):
            return False
        return not self._is_formal(place) or self._walk.masker.is_one_text(place.mask)

    def _is_void(self, place: Place, drawn: Drawn) -> bool:
        """Whether values that do not hold for this prompt may have chosen the token."""
        usual_spelling = self._is_formal(place) and drawn.logp - drawn.kept > _HALF
        return bool(self._values) and not (self._pristine or usual_spelling)

    def _context(self, place: Place, drawn: Drawn) -> Context | None:
        if self._values is None or not self._learns_at(place):
            return None
        seen = fingerprint(drawn, place.mask.few, self.settings.temperature)
        return Context(place.position, seen, self._values.is_novel(place.position, seen))

    def _penalised(self, guessed: list[int]) -> tuple[bytes, bytes]:
        if self._seen is None:
            return b"", b""
        self._seen.update(guessed)
        pair = (np.fromiter(side, np.int32).tobytes() for side in (self._seen, self._seen.values()))
        seen, counts = pair
        for token in guessed:
            self._seen[token] -= 1
        return seen, counts

    def _scores(self, place: Place, drawn: Drawn, anywhere: Drawn | None) -> tuple[float, float]:
        """Return the mass of the token drawn and of the others, as the tree is to see them."""
        sampling = bool(self.settings.temperature)
        if anywhere:
            shift = anywhere.kept if sampling else anywhere.logp
        elif place.tied:  # The key between an id and its quote says nothing of either.
            return 0.0, -math.inf
        else:
            shift = drawn.kept if self.settings.masked else 0.0 if sampling else drawn.best
        return drawn.logp - shift, drawn.rest - shift

    def _step(
        self, place: Place, table: Table, drawn: Drawn, probe: Drawn | None, anywhere: Drawn | None
    ) -> Ending | None:
        settings, walk, token = self.settings, self._walk, int(drawn.token)
        if not drawn.logp > -math.inf:
            return Ending(End.STUCK)
        context = self._context(place, drawn) if self._novel is None else None
        if context:
            self._novel = context.novel
            if context.novel and self._is_void(place, drawn):
                return Ending(End.NOVEL, context=context)
        (score, rest), depth = self._scores(place, drawn, anywhere), len(walk.tokens)
        self._pristine &= drawn.logp - drawn.best > _NO_REGRET
        ends, before = walk.ends(token, place), place.cursor
        after = before if ends else before and before.advance(walk.vocabulary.tokens[token])
        ending = ending_after(walk, settings, self._start, token, after, ends)
        if ending is None and after and walk.finished(after):
            ending = Ending(End.STOP)
        cut = ending is not None or walk.cuts(place, after)
        value = table.by_token.get(token, table.default)
        formal = self._is_formal(place)
        # A field that a check steers is judged as a whole, which keeps the estimate of
        # what the check blocked unbiased.
        judged = cut if place.tied else not formal and (cut or not probe)
        verdict = self._trial.step(depth, score, value, rest, cut, judged)
        passed = 0.0
        if probe and settings.temperature:
            passed = drawn.kept - probe.kept
        elif probe and not place.mask.allows(int(probe.token)):
            passed = -math.inf
        prose = bool(after and after.state.flags & _PROSE)
        floor = self._trial.floor
        self._steps.append(
            Step(
                token,
                score,
                value,
                rest,
                drawn.kept,
                floor,
                cut,
                place.position if self._learns_at(place) else 0,
                formal,
                prose,
                passed,
                int(after.state.distance) if after else 0,
                int(drawn.favourite),
                context,
            )
        )
        self._novel = None if cut else self._novel
        if drawn.peeked and self._forks_at(place):
            self._untaken.append(Untaken(depth, place, table, self._steps[-1], drawn.peeked))
        while self._untaken and self._untaken[0].depth < floor:
            self._untaken.popleft()
        if verdict:
            ending = ending or Ending(End.PAUSED)
            ending.verdict = verdict
            ending.forks = [fork(walk, settings, untaken) for untaken in self._untaken]
        walk.take(token, after)
        if self._seen is not None:
            self._seen[token] += 1
        return ending
