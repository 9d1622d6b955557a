"""Guess one token: by habit, from the grammar, from the passage, or from an earlier run."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from gadserve.constraint.reader import Cursor
from gadserve.rollout.dictation import Dictation
from gadserve.rollout.habits import Habit, Habits, style_of
from gadserve.rollout.places import Place
from gadserve.rollout.records import Record, Records, Source
from gadserve.rollout.runs import Found, Runs
from gadserve.rollout.walk import Walk

_NARROW = 2048  # Habits are kept only where few tokens are allowed, so they hold no free text.
_SURE = 0.9
_WELL_KNOWN = 12  # After so many tokens at a place, its habit is not second-guessed.
_PAIR_GRADES = 5
_FEW_TOKENS, _SHORTEST_WORD = 64, 3
_SHORT_STRING, _USUAL_CLOSING = 32, 0.1  # Bytes, and a share of all closings.
_OTHER = -1  # Stands in a pair for any token that the grammar does not spell.
_chance = attrgetter("chance")


class Guess(NamedTuple):
    chance: float
    token: int
    record: Record | None = None  # Where its chance comes from, unless that is its place's habit.


class Guesser:
    """Guesses for one rollout. With `learns` off they depend on nothing but the request."""

    def __init__(self, walk: Walk, habits: Habits, read: Sequence[int], learns: bool) -> None:
        self._walk, self._habits, self._learns = walk, habits, learns
        self._runs, self._kinds = Runs(read, walk.vocabulary.size), walk.vocabulary.kinds
        self._dictation = Dictation(walk.vocabulary, walk.rules)
        self._language = walk.masker.stand_ins if learns and walk.cursor is None else None
        # A run goes on more often in a quote than in prose, and more often for a greedy rollout.
        self._in_quotes, self._in_strings, self._elsewhere = (
            habits.records[part, walk.cursor is None, walk.is_greedy]
            for part in ("quotes", "strings", "elsewhere")
        )

    def has_habits(self, place: Place) -> bool:
        return place.mask.size <= _NARROW and not place.in_string

    def guesses(self, cursor: Cursor | None, place: Place | None, draft: list[int]) -> list[Guess]:
        """Guess the token after the draft, best first.

        Without a tracker there is no cursor, and a quote needs no place.
        """
        if place is None or place.steered:
            assert cursor
            found = self._dictation.quoted(cursor, self._runs.following(draft))
            return self._vetted(found, place, self._in_quotes)
        if cursor and place.in_string:
            return self._in_string(cursor, place, draft)
        usual, is_settled = self._usual(cursor, place)
        if is_settled:
            return usual
        found = self._runs.following(draft)
        if self._language:
            own = self._in_program(place, draft, found)
        elif cursor and place.mask.size <= _NARROW and not usual:
            own = self._vetted(self._dictation.forced(cursor, found), place, self._elsewhere)
            own = own or self._vetted(self._first_listed(place), place, self._elsewhere)
        else:
            own = self._vetted(found, place, self._elsewhere)
        return sorted(usual + own, key=_chance, reverse=True)

    def closings(self, place: Place, least: float) -> list[int]:
        """Return the tokens with which the model tends to end a string."""
        usual = self._habits.closings.chances()
        return [token for chance, token in usual if chance >= least and place.mask.allows(token)]

    def read(self, tokens: list[int]) -> None:
        self._runs.extend(tokens)

    def observe(
        self, cursor: Cursor | None, place: Place, guesses: list[Guess], token: int
    ) -> None:
        if not self._learns:
            return
        if self.has_habits(place):
            for habit in self._habits_at(cursor, place):
                habit.count(token)
        elif place.in_string and token in self._walk.vocabulary.quoted:
            self._habits.closings.count(token)
        if self._language:
            self._pairs_after([]).count(self._in_pair(token))
        for guess in guesses:
            if guess.record:
                guess.record.count(guess.token == token)

    def _usual(self, cursor: Cursor | None, place: Place) -> tuple[list[Guess], bool]:
        """Return the guesses of the place's habit, and whether no other is worth a look."""
        if self._learns and self.has_habits(place):
            allows = place.mask.allows
            for habit in self._habits_at(cursor, place):
                if usual := [Guess(*each) for each in habit.chances() if allows(each[1])]:
                    return usual, usual[0].chance >= _SURE or habit.total >= _WELL_KNOWN
        return [], False

    def _habits_at(self, cursor: Cursor | None, place: Place) -> tuple[Habit, ...]:
        """The place's own, and then that of the like places in all grammars."""
        if cursor is None:
            return (self._habits.of(hash(place.mask.key)),)
        next_bytes = cursor.state.next_bytes()
        is_gap = ord(" ") in next_bytes
        if (known := place.habits.get(style := style_of(cursor, with_indent=is_gap))) is None:
            # A gap's mask varies with the key that follows, since some tokens reach into that.
            alike = hash(next_bytes if is_gap else place.mask.key), style, cursor.in_key
            known = place.habits[style] = (Habit(), self._habits.of(alike))
        return known

    def _vetted(self, found: Found | None, place: Place | None, records: Records) -> list[Guess]:
        """Where there is no mask to allow it, a guess must at least be text."""
        if found is None:
            return []
        (source, token), vocabulary = found, self._walk.vocabulary
        if not (place.mask.allows(token) if place else vocabulary.is_text(token)):
            return []
        record = records[source, self._kinds[token]]
        return [Guess(record.chance, token, record)]

    def _first_listed(self, place: Place) -> Found | None:
        """A model tends to write keys in the order in which its prompt lists them."""
        if place.mask.size > _FEW_TOKENS:
            return None
        vocabulary = self._walk.vocabulary
        allowed = place.mask.tokens(vocabulary)
        words = [token for token in allowed if len(vocabulary.tokens[token]) >= _SHORTEST_WORD]
        return None if (token := self._runs.earliest(words)) is None else (Source.LISTED, token)

    def _in_string(self, cursor: Cursor, place: Place, draft: list[int]) -> list[Guess]:
        """A short string may well end now, and what follows it is then easy to draft."""
        copied = self._vetted(self._runs.following(draft), place, self._in_strings)
        size = len(cursor.text) - cursor.opened
        if not 0 < size < _SHORT_STRING or not (closings := self.closings(place, _USUAL_CLOSING)):
            return copied
        record = self._in_strings[Source.CLOSING, size.bit_length()]
        guesses = [each for each in copied if each.token != closings[0]]
        return sorted([Guess(record.chance, closings[0], record), *guesses], key=_chance)[::-1]

    def _in_program(self, place: Place, draft: list[int], run: Found | None) -> list[Guess]:
        """Nearly any word may come next in a program, so its habits go by the last token."""
        copied = self._vetted(run, place, self._elsewhere)
        share, token = next(iter(self._pairs_after(draft).chances()), (0.0, _OTHER))
        if token == _OTHER or not place.mask.allows(token):
            return copied
        others = [guess for guess in copied if guess.token != token]
        source = Source.PAIR if others == copied else Source.PAIR_RUN
        record = self._elsewhere[source, int(share * _PAIR_GRADES)]
        return [Guess(record.chance, token, record), *others]

    def _pairs_after(self, draft: list[int]) -> Habit:
        last = draft or self._walk.tokens
        return self._habits.of(("pair", self._in_pair(last[-1]) if last else None))

    def _in_pair(self, token: int) -> int:
        """Pairs outlive their request, so they hold only the grammar's words and marks."""
        assert self._language
        return token if self._language.spells(self._walk.vocabulary.tokens[token]) else _OTHER
