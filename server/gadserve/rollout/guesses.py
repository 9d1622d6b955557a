"""Guess one token: by habit, from the grammar, from the passage, or from an earlier run."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from gadserve.constraint.reader import Cursor
from gadserve.rollout.habits import RUNS, Habit, Habits
from gadserve.rollout.places import Place
from gadserve.rollout.walk import Walk

_BLANKS = frozenset(b" \t\r\n")
_LOOKAHEAD = 24
_NARROW = 2048  # Habits are kept only where few tokens are allowed, so they hold no free text.
_FEW_PLACES = 4
_SURE = 0.9
_WELL_KNOWN = 12  # After so many tokens at a place, its habit is not second-guessed.
_LONGEST_RUN = max(RUNS)
_COPIES = [(size, f"copy{size}") for size in sorted(RUNS)]
_USUAL_RUN = 3  # Runs this long are always looked for, which keeps their record true.
_COPY_WINDOW = 4096  # Tokens.


class Guess(NamedTuple):
    chance: float
    token: int
    source: str = ""  # For the guesses whose chance is their source's record.


class Guesser:
    """Guesses for one rollout. With `learns` off they depend on nothing but the request."""

    def __init__(self, walk: Walk, habits: Habits, read: Sequence[int], learns: bool) -> None:
        self._walk, self._habits, self._learns = walk, habits, learns
        # Prompt and answer, a character for each token, since a text is quick to search.
        self._read = str(array("I", read[-_COPY_WINDOW:]), "utf-32-le", "surrogatepass")

    def has_habits(self, place: Place) -> bool:
        return place.mask.size <= _NARROW and not place.in_string

    def guesses(
        self, cursor: Cursor | None, place: Place | None, draft: list[int], least: float
    ) -> list[Guess]:
        """Guess the token after the draft, best first. A run whose chance is under `least` is not
        looked for. Without a tracker there is no cursor, and a quote needs no place."""
        if place is None:
            return self._within_quote(cursor, draft, least)
        usual, allows = list[Guess](), place.mask.allows
        if self._learns and self.has_habits(place):
            for habit in self._habits_at(cursor, place):
                if usual := [Guess(*each) for each in habit.chances() if allows(each[1])]:
                    if usual[0].chance >= _SURE or habit.total >= _WELL_KNOWN:
                        return usual
                    break
        quoted = self._quoted(cursor) if cursor and place.steered else None
        found = [quoted or self._copied(draft, least)]
        if cursor and place.mask.size <= _NARROW and not (usual or place.steered):
            found.append(self._forced(cursor))
        if not any(found):
            return usual
        records = self._habits.records
        own = [
            Guess(records[each[0]], each[1], each[0]) for each in found if each and allows(each[1])
        ]
        return sorted(usual + own, reverse=True)

    def closings(self, place: Place, least: float) -> list[int]:
        """Return the tokens with which the model tends to end a string."""
        usual = self._habits.closings.chances()
        return [token for chance, token in usual if chance >= least and place.mask.allows(token)]

    def read(self, tokens: list[int]) -> None:
        self._read = self._read[-_COPY_WINDOW:] + "".join(map(chr, tokens))

    def observe(
        self, cursor: Cursor | None, place: Place, guesses: list[Guess], token: int
    ) -> None:
        if self._learns:
            if self.has_habits(place):
                for habit in self._habits_at(cursor, place):
                    habit.count(token)
            elif place.in_string and token in self._walk.vocabulary.quoted:
                self._habits.closings.count(token)
            if guesses and guesses[0].source:
                self._habits.record(guesses[0].source, guesses[0].token == token)

    def _within_quote(self, cursor: Cursor | None, draft: list[int], least: float) -> list[Guess]:
        """No mask has vetted the guess, so it must at least be text."""
        if not (found := (cursor and self._quoted(cursor)) or self._copied(draft, least)):
            return []
        (source, token), vocabulary = found, self._walk.vocabulary
        is_text = vocabulary.ids.get(vocabulary.tokens[token]) == token
        return [Guess(self._habits.records[source], token, source)] if is_text else []

    def _habits_at(self, cursor: Cursor | None, place: Place) -> tuple[Habit, ...]:
        """The place's own, and then its mask's."""
        if cursor is None:
            return (self._habits.of_mask(hash(place.mask.key)),)
        if (known := place.habits.get(style := style_of(cursor))) is None:
            shared = self._habits.of_mask((hash(place.mask.key), style, cursor.in_key))
            known = place.habits[style] = (Habit(), shared)
        return known

    def _forced(self, cursor: Cursor) -> tuple[str, int] | None:
        """Follow the grammar while it leaves no choice but that of white space."""
        state, text = cursor.state, cursor.text[-1:] or b" "
        while len(text) < _LOOKAHEAD and state.distance:
            choices = state.next_bytes()
            if text.endswith((b":", b",")) and ord(" ") in choices:
                choices = frozenset(b" ")
            elif len(choices) > 1:
                choices -= _BLANKS
            if len(choices) != 1:
                break
            text += bytes(choices)
            state = state.step(text[-1]) or state
        return self._spelt("forced", text[1:])

    def _quoted(self, cursor: Cursor) -> tuple[str, int] | None:
        rules = self._walk.rules
        for reader in rules.steering(cursor):
            reading = reader.find(cursor.text[cursor.opened :], rules.passage(cursor, reader))
            if text := reader.matcher.ahead(reading.matches, _FEW_PLACES, _LOOKAHEAD):
                return self._spelt("quote", text[:1] + text[1:].partition(b" ")[0])
        return None

    def _spelt(self, source: str, text: bytes) -> tuple[str, int] | None:
        token = self._walk.vocabulary.longest(text)
        return None if token is None else (source, token)

    def _copied(self, draft: list[int], least: float) -> tuple[str, int] | None:
        """Go on with the longest run of the last tokens that the model has read before."""
        read, found, records = self._read, None, self._habits.records
        recent = read[-_LONGEST_RUN:] + "".join(map(chr, draft[-_LONGEST_RUN:])) if draft else read
        end = len(read) - 1
        for size, source in _COPIES:
            if records[source] < least and size < _USUAL_RUN:
                continue
            # A longer run ends no later than the last of the shorter ones.
            if size > len(recent) or (at := read.rfind(recent[-size:], 0, end)) < 0:
                break
            end = at + size
            found = source, ord(read[end])
        return found if found and found[1] < self._walk.vocabulary.size else None


def style_of(cursor: Cursor) -> int:
    """What a habit depends on beside the place: the last byte, and whether lines are broken."""
    text = cursor.text
    return text[-1] + 256 * (b"\n" in text[:8]) if text else -1
