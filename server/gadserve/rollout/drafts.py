"""Guess the next tokens, so that the model can score a settled span in one step.

A guess stands only if the sampler draws that very token, so guessing changes no distribution.
"""

from array import array
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from gadserve.constraint.masks import Mask
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.vocabulary import Vocabulary

_BLANKS = frozenset(b" \t\r\n")
_LOOKAHEAD = 24
_NARROW = 2048  # Habits are kept only where few tokens are allowed, so they hold no free text.
_HABITS = 8192  # A schema of a few fields takes about 50.
_FEW_PLACES = 4
_SURE = 0.9
_RUNS = {1: 0.2, 2: 0.4, 3: 0.6, 6: 0.8}  # How often a repeated run of this length goes on.


class Guess(NamedTuple):
    chance: float
    token: int
    source: str = ""  # For the guesses whose chance is their source's record.


class Habits:
    """What the model tends to write, and how often each way of guessing is right."""

    def __init__(self) -> None:
        self._counts: LRUCache[Hashable, dict[int, float]] = LRUCache(_HABITS)
        self._records = {"forced": 0.8, "quote": 0.7} | {f"copy{n}": p for n, p in _RUNS.items()}

    def usual(self, key: Hashable) -> Guess | None:
        if not (counts := self._counts.get(key)):
            return None
        token = max(counts, key=counts.__getitem__)
        return Guess(counts[token] / (sum(counts.values()) + 0.3), token)

    def count(self, key: Hashable, token: int) -> None:
        counts = self._counts.setdefault(key, {})
        counts[token] = counts.get(token, 0) + 1
        if counts[token] > 64 or len(counts) > 8:
            self._counts[key] = {known: n / 2 for known, n in counts.items() if n >= 1}

    def chance(self, source: str) -> float:
        return self._records[source]

    def record(self, source: str, right: bool) -> None:
        self._records[source] += (right - self._records[source]) / 64


class Drafter:
    """Guesses for one rollout. With `learn` off they depend on nothing but the request."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        rules: StringRules,
        habits: Habits,
        read: list[int],
        learn: bool,
    ) -> None:
        self._vocabulary, self._rules, self._habits, self._learn = vocabulary, rules, habits, learn
        self._read = array("i", read)  # The prompt, and the answer so far.

    def guess(self, cursor: Cursor | None, mask: Mask, draft: list[int]) -> Guess | None:
        """Guess the token after the draft. Without a tracker there is no cursor."""
        usual = (self._habits.usual(key) for key in self._keys(cursor, mask))
        guesses = [guess for guess in usual if guess and mask.allows(guess.token)][:1]
        if not guesses or guesses[0].chance < _SURE:
            fresh = [self._copied(draft), self._quoted(cursor) if cursor else None]
            if cursor and mask.size <= _NARROW and not guesses:
                fresh.append(self._forced(cursor))
            for source, token in filter(None, fresh):
                if token is not None and mask.allows(token):
                    guesses.append(Guess(self._habits.chance(source), token, source))
        return max(guesses, default=None)

    def observe(self, cursor: Cursor | None, mask: Mask, guess: Guess | None, token: int) -> None:
        self._read.append(token)
        if self._learn:
            for key in self._keys(cursor, mask):
                self._habits.count(key, token)
            if guess and guess.source:
                self._habits.record(guess.source, guess.token == token)

    def _keys(self, cursor: Cursor | None, mask: Mask) -> tuple[Hashable, ...]:
        """The position, then the mask: punctuation has the same masks in every schema."""
        if mask.size > _NARROW or (cursor and cursor.state.slots):
            return ()
        if cursor is None:
            return (hash(mask.bits),)
        style = (cursor.text[-1:], b"\n" in cursor.text[:8])
        return (cursor.state.id, style), (hash(mask.bits), style, cursor.in_key)

    def _forced(self, cursor: Cursor) -> tuple[str, int | None]:
        """Follow the grammar while it leaves no choice but that of white space."""
        state, text = cursor.state, cursor.text[-1:] or b" "
        while len(text) < _LOOKAHEAD and state.distance:
            choices = state.next_bytes()
            if text.endswith((b":", b",")) and ord(" ") in choices:
                choices = {ord(" ")}
            elif len(choices) > 1:
                choices -= _BLANKS
            if len(choices) != 1:
                break
            text += bytes(choices)
            state = state.step(text[-1]) or state
        return "forced", self._vocabulary.longest(text[1:])

    def _quoted(self, cursor: Cursor) -> tuple[str, int | None] | None:
        for reader in self._rules.steering(cursor):
            matches = reader.find(cursor.text[cursor.opened :], self._rules.passage(cursor, reader))
            if len(matches) and matches[0, 1] - matches[0, 0] <= _FEW_PLACES:
                text = reader.matcher.ahead(matches[0], _LOOKAHEAD)
                return "quote", self._vocabulary.longest(text)
        return None

    def _copied(self, draft: list[int]) -> tuple[str, int | None] | None:
        """Go on with the longest run of the last tokens that the model has read before."""
        recent = [*self._read[-max(_RUNS) :], *draft][-max(_RUNS) :]
        read = np.frombuffer(self._read, np.int32)
        run, places = 0, np.flatnonzero(read[:-1] == (recent or [-1])[-1])
        while len(places):
            run, token = run + 1, int(read[places[-1] + 1])
            if run == len(recent):
                break
            places = places[read[np.maximum(places - run, 0)] == recent[-run - 1]]
        return (f"copy{max(n for n in _RUNS if n <= run)}", token) if run else None
