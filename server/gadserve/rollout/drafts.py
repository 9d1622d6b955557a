"""Chain guesses into a draft, so that the model can score a settled span in one step.

A guess stands only if the sampler draws that very token, so guessing changes no distribution.

The engine schedules a step before the last one's draws are back, so the host cannot know which
draft that step needs. It sends the *sequels* of a draft instead: for each likely way in which the
draft may end, the one to follow. The device picks among them, and later the host does the same.
"""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from gadserve.constraint.reader import Cursor
from gadserve.rollout.deadline import Deadline
from gadserve.rollout.guesses import Guess, Guesser
from gadserve.rollout.habits import style_of
from gadserve.rollout.places import Place
from gadserve.rollout.plan import Outlook
from gadserve.rollout.walk import Walk

LONGEST_DRAFT = 31
SEQUEL_WIDTH = 2 + LONGEST_DRAFT  # Packed: the offset, the token drawn there, and the draft.
_UNLIKELY_END = 0.05


@dataclass(slots=True)
class Sequels:
    least: float = 1.0  # The chance for which they were drafted.
    drafts: dict[tuple[int, int], Draft] = field(default_factory=dict)  # By offset and token.
    packed: bytes = b""
    outlook: Outlook | None = None  # None where they promise nothing.


NO_SEQUELS = Sequels()


@dataclass(slots=True)
class Draft:
    """`guesses` has an entry for each draw: one more than there are tokens.

    So has `places`, once the draft is scored. Until then it may lack those within a quote, whose
    masks are the request's own and would often be made in vain.
    """

    tokens: list[int]
    chances: list[float]  # That the draws follow it up to and including each token.
    places: list[Place]
    guesses: list[list[Guess]]
    shared: bool = False  # It holds for every rollout that comes to its place.
    sequels: Sequels | None = None
    shorter: dict[int, Draft] | None = None

    def cut(self, size: int) -> Draft:
        if size >= len(self.tokens):
            return self
        self.shorter = self.shorter or {}
        if size not in self.shorter:
            draws = self.places[: size + 1], self.guesses[: size + 1]
            self.shorter[size] = Draft(self.tokens[:size], self.chances[:size], *draws, self.shared)
        return self.shorter[size]


class Drafter:
    """A token is drafted if its chance is at least `least`.

    Past the deadline no new mask is made for a guess, so a draft ends where the known ones do.
    """

    def __init__(self, walk: Walk, guesser: Guesser, deadline: Deadline) -> None:
        self._walk, self._guesser, self._deadline = walk, guesser, deadline

    def draft(self, cursor: Cursor | None, before: list[int], least: float) -> Draft:
        """Return the draft that follows the tokens taken and then those `before`."""
        place = self._place_unless_quoting(cursor, before)
        if not (cursor and place and place.shared):
            return self._chain(cursor, place, before, least)
        known, key = self._walk.chart.drafts, (place, style_of(cursor), least)
        if (draft := known.get(key)) is None:
            draft = self._chain(cursor, place, before, least)
            if draft.shared:
                known[key] = draft
        return draft

    def with_places(self, draft: Draft) -> Draft:
        """Complete a draft that follows the tokens taken, or cut it where time runs out."""
        if len(draft.places) == len(draft.guesses):
            return draft
        walk, cursor = self._walk, self._walk.cursor
        for offset in range(len(draft.guesses)):
            if cursor and offset:
                cursor = cursor.advance(walk.vocabulary.tokens[draft.tokens[offset - 1]])
            if offset < len(draft.places):
                continue
            if offset and self._deadline.has_passed():
                return draft.cut(offset - 1)
            draft.places.append(walk.place(cursor, draft.tokens[:offset]))
        return draft

    def one_draw(self, with_guesses: bool) -> Draft:
        """Return a draft of no tokens."""
        cursor = self._walk.cursor
        place = self._walk.place(cursor, [])
        if not with_guesses:
            return Draft([], [], [place], [[]])
        if place.shared and self._guesser.has_habits(place):
            return self.draft(cursor, [], math.inf)
        return Draft([], [], [place], [self._guesser.guesses(cursor, place, [])])

    def following(self, tokens: list[int]) -> Draft:
        """Return a draft of vLLM's, as far as the grammar lets it go."""
        walk, cursor = self._walk, self._walk.cursor
        draft = self.one_draw(with_guesses=False)
        for token in tokens:
            if not (0 <= token < walk.vocabulary.size and draft.places[-1].mask.allows(token)):
                break
            goes_on, cursor = self._after(cursor, draft.places[-1], token)
            if not goes_on:
                break
            draft.tokens.append(token)
            draft.places.append(walk.place(cursor, draft.tokens))
            draft.guesses.append([])
        return draft

    def sequels(self, draft: Draft, least: float) -> Sequels:
        """`draft` follows the tokens taken."""
        if draft.sequels is not None and draft.sequels.least == least:
            return draft.sequels
        sequels, shared, cursor = Sequels(least), draft.shared, self._walk.cursor
        # Sequels for this request alone cost the host as much whether they are used or not.
        unlikely = _UNLIKELY_END if draft.shared and self._walk.chart.is_worn else least
        chances, ending = defaultdict[int, float](float), 0.0
        for offset, guesses in enumerate(draft.guesses):
            drafted, place = draft.tokens[offset : offset + 1], draft.places[offset]
            reached = draft.chances[offset - 1] if offset else 1.0
            for chance, token, _ in guesses:
                if (chance := chance * reached) < unlikely:
                    continue
                if token in drafted or (offset, token) in sequels.drafts:
                    continue
                goes_on, after = self._after(cursor, place, token)
                if not goes_on:
                    ending += chance
                    continue
                if self._is_too_late(after):
                    shared = False  # Its mask may be known by the next time.
                    continue
                sequel = self.draft(after, [*draft.tokens[:offset], token], least)
                sequels.drafts[offset, token], shared = sequel, shared and sequel.shared
                for index, own in enumerate(sequel.chances):
                    chances[index] += chance * own
            if cursor and drafted:
                cursor = cursor.advance(self._walk.vocabulary.tokens[drafted[0]])
        worthwhile = [chance for chance in chances.values() if chance >= least]
        sequels.packed = _packed(sequels.drafts) if worthwhile else b""
        if worthwhile or ending:
            sequels.outlook = Outlook(len(worthwhile), sum(worthwhile), ending)
        draft.sequels = sequels if shared else None
        return sequels

    def _chain(
        self, cursor: Cursor | None, place: Place | None, before: list[int], least: float
    ) -> Draft:
        draft, chance, guesser = Draft([], [], [], [], shared=True), 1.0, self._guesser
        while True:
            if place and len(draft.places) == len(draft.tokens):
                draft.places.append(place)
            if draft.shared and draft.tokens and not (place and guesser.has_habits(place)):
                draft.guesses.append([])  # A guess into free text would be this request's alone.
                draft.shared = bool(place and place.shared)
                return draft
            guesses = guesser.guesses(cursor, place, before + draft.tokens)
            draft.guesses.append(guesses)
            is_usual = bool(guesses) and not any(guess.record for guess in guesses)
            draft.shared &= bool(place and place.shared and is_usual)
            if not guesses or (chance := chance * guesses[0].chance) < least:
                return draft
            goes_on, cursor = self._after(cursor, place, guesses[0].token)
            if not goes_on or len(draft.tokens) == LONGEST_DRAFT:
                return draft
            if self._is_too_late(cursor):
                draft.shared = False
                return draft
            draft.tokens.append(guesses[0].token)
            draft.chances.append(chance)
            place = self._place_unless_quoting(cursor, before + draft.tokens)

    def _place_unless_quoting(self, cursor: Cursor | None, guessed: list[int]) -> Place | None:
        is_quoting = cursor and self._walk.is_quoting(cursor)
        return None if is_quoting else self._walk.place(cursor, guessed)

    def _is_too_late(self, cursor: Cursor | None) -> bool:
        is_known = cursor and self._walk.masker.knows(cursor.state)
        return not is_known and self._deadline.has_passed()

    def _after(
        self, cursor: Cursor | None, place: Place | None, token: int
    ) -> tuple[bool, Cursor | None]:
        """Return whether the text goes on after a token, and from where."""
        walk = self._walk
        if place and walk.ends(token, place):
            return False, None
        if cursor is None:
            return True, None
        after = cursor.advance(walk.vocabulary.tokens[token])
        return after is not None and not walk.finished(after), after


def _packed(drafts: dict[tuple[int, int], Draft]) -> bytes:
    rows = (array("i", [*key, *draft.tokens]) for key, draft in drafts.items() if draft.tokens)
    return b"".join([row.tobytes().ljust(4 * SEQUEL_WIDTH, b"\0") for row in rows])
