"""One rollout: the rows that it asks of the sampler, and what it makes of the draws."""

from __future__ import annotations

import math
from array import array
from collections import deque
from collections.abc import Sequence
from random import Random

from gadserve.constraint.expr import Flag
from gadserve.rollout.deadline import Deadline
from gadserve.rollout.drafts import NO_SEQUELS, Draft, Drafter, Sequels
from gadserve.rollout.endings import ending_after, has_usual_end
from gadserve.rollout.forks import Untaken, fork
from gadserve.rollout.guesses import Guesser
from gadserve.rollout.habits import Habits
from gadserve.rollout.kinds import Score
from gadserve.rollout.messages import End, Ending, Report, RolloutRequest, Step
from gadserve.rollout.places import Place
from gadserve.rollout.plan import Pooled, Sheet
from gadserve.rollout.rejection import RejectionTest
from gadserve.rollout.rows import RowWriter
from gadserve.rollout.steering import Steering
from gadserve.rollout.values import Table, Values
from gadserve.rollout.walk import Walk
from gadserve.sampler.rows import Drawn

_PROSE = int(Flag.PROSE)


class Rollout:
    """In each step of the engine it may be asked for a `draft`. Then it plans, and absorbs."""

    def __init__(
        self,
        request: RolloutRequest,
        walk: Walk,
        values: Values | None,
        habits: Habits,
        prompt: array[int],
        deadline: Deadline,
    ) -> None:
        self.settings, self._start = settings, start = request.settings, request.start
        self._walk, random = walk, Random(start.seed)
        self._test = RejectionTest(settings, start, Random(random.random()))
        self._steering = Steering(values, settings, start, self._test.can_reject)
        self._has_usual_end = has_usual_end(settings, start)
        # Only where the grammar alone decides where a text ends can a fork tell where it leads.
        self._forks = settings.forks and self._test.can_reject
        self._forks &= self._has_usual_end and not settings.stopping.tokens
        self._rows = RowWriter(
            settings.sampling,
            self._steering,
            random,
            self._forks,
            prompt,
            start.prefix,
            walk.vocabulary,
        )
        self.drafts = settings.drafts and not isinstance(start.kind, Score)
        self._guesser = Guesser(
            walk, habits, prompt + array("i", start.prefix), learns=values is not None
        )
        self._drafter = Drafter(walk, self._guesser, deadline)
        self._draft: Draft | None = None  # Of the step in flight, or else of the next.
        self.sequels = NO_SEQUELS  # Of the step in flight.
        self._tables: list[Table] = []
        self._first_row = 0
        self._unreported: list[Step] = []
        self._untaken: deque[Untaken] = deque()
        self.ending: Ending | None = None

    def draft(self, least_chance: float) -> Draft:
        """Return the tokens worth scoring together with the next draw. None is in flight."""
        if self._draft is None:
            self._draft = self._drafter.draft(self._walk.cursor, [], least_chance)
        return self._draft

    def follow(self, tokens: list[int]) -> None:
        """Take vLLM's draft for the next step."""
        self._draft = self._drafter.following(tokens)

    def plan(self, plan: Sheet, pool: Pooled, room: int, looks_ahead: bool) -> None:
        """Add a step with at most `room` drafted tokens. To look ahead, guess at each draw."""
        made = len(self._walk.tokens) - len(self._start.prefix)
        if self._draft is not None:
            draft = self._drafter.with_places(self._draft.cut(room))
        elif isinstance(kind := self._start.kind, Score):
            draft = Draft([], [], [self._walk.place_of_one(kind.tokens[made])], [[]])
        else:
            draft = self._drafter.one_draw(self.drafts and looks_ahead)
        self._draft, self.sequels, self._first_row = draft, NO_SEQUELS, len(plan.rows)
        self._tables = self._rows.write(draft, made, plan, pool)
        plan.sizes.append(len(plan.rows) - self._first_row)
        plan.drafts.append(draft.tokens)

    def look_ahead(self, least_chance: float) -> Sequels:
        """Return the sequels of the step that has just been planned."""
        if self.drafts and self._draft and any(self._draft.guesses):
            self.sequels = self._drafter.sequels(self._draft, least_chance)
        return self.sequels

    def absorb(self, count: int, results: Sequence[Drawn]) -> int:
        """Take in the first `count` draws. Return how many were used before the rollout ended.

        `results` are those of the whole plan.
        """
        draft, row, token = self._draft, self._first_row, 0
        assert draft
        observes = self.drafts and (self._walk.teaches_habits or not draft.shared)
        for offset in range(count):
            place, unchecked, any_passage = draft.places[offset], None, None
            if place.unchecked:
                unchecked, row = results[row], row + 1
            if place.any_passage:
                any_passage, row = results[row], row + 1
            drawn, row = results[row], row + 1
            token = int(drawn.token)
            if observes:
                self._guesser.observe(self._walk.cursor, place, draft.guesses[offset], token)
            self.ending = self._step(place, self._tables[offset], drawn, unchecked, any_passage)
            if self.ending:
                return offset + 1
        self._guesser.read(self._walk.tokens[-count:])
        self._draft = self.sequels.drafts.get((count - 1, token))
        return count

    def report(self) -> Report | None:
        if not (self.ending or (self.settings.live and self._unreported)):
            return None
        if self.ending:
            self.ending.mask_seconds = self._walk.mask_seconds
        steps, self._unreported = self._unreported, []
        return Report(steps, self.ending)

    def _step(
        self,
        place: Place,
        table: Table,
        drawn: Drawn,
        unchecked: Drawn | None,
        any_passage: Drawn | None,
    ) -> Ending | None:
        """Take one token. The last two are what the place's wider masks gave."""
        walk, steering, token = self._walk, self._steering, int(drawn.token)
        if not drawn.logp > -math.inf:
            return Ending(End.STUCK)
        depth, ends, before = len(walk.tokens), walk.ends(token, place), walk.cursor
        after = before if ends else before and before.advance(walk.vocabulary.tokens[token])
        distance = int(after.state.distance) if after else 0
        ending = None
        if ends or not (self._has_usual_end and 0 < distance < self.settings.max_tokens - depth):
            ending = ending_after(walk, self.settings, self._start, token, after, ends)
        # A refused token rejects its draw, so it settles nothing.
        is_refused = ending is not None and ending.kind == End.REFUSED
        cut = not is_refused and (ending is not None or walk.cuts(place, after))

        learns = place.learnable and steering.is_on
        context = steering.context(place, table, drawn, cut) if learns else None
        if context and context.novel and steering.may_have_chosen(place, table, drawn):
            return Ending(End.NOVEL, context=context)

        score, rest = self._scores(place, drawn, any_passage)
        value = table.by_token.get(token, table.default)
        is_judged = _is_judged(place, cut)
        verdict = None if is_refused else self._test.step(depth, score, value, rest, cut, is_judged)
        step = Step(
            token,
            score,
            value,
            rest,
            drawn.kept,
            self._test.settled,
            cut,
            place.position if learns else 0,
            place.structural,
            prose=after is not None and after.state.flags & _PROSE != 0,
            passed=self._passed(place, drawn, unchecked) if unchecked else 0.0,
            distance=distance,
            favourite=int(drawn.favourite),
            context=context,
            share=drawn.logp - drawn.kept,
        )
        self._unreported.append(step)
        if place.searched and self._forks and drawn.peeked:
            self._untaken.append(Untaken(depth, before, place, table, step, drawn.peeked))
        while self._untaken and self._untaken[0].depth < step.settled:
            self._untaken.popleft()
        if verdict:
            ending = ending or Ending(End.PAUSED)
            ending.verdict = verdict
            ending.forks = [fork(walk, self.settings, untaken) for untaken in self._untaken]

        steering.take(drawn, cut)
        walk.take(token, after)
        self._rows.take(token)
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

    def _passed(self, place: Place, drawn: Drawn, unchecked: Drawn) -> float:
        """Of the mass that the grammar allows, return the share that checks let stand."""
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
