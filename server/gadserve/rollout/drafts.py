"""Guess the next tokens, so that the model can score a settled span in one step.

A guess stands only if the sampler draws that very token, so guessing changes no distribution.
"""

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
_SURE = 0.9


class Guess(NamedTuple):
    chance: float
    token: int
    source: str = ""  # For the guesses whose chance is their source's record.


class Habits:
    """What the model tends to write, and how often each way of guessing is right."""

    def __init__(self) -> None:
        self._counts: LRUCache[Hashable, dict[int, float]] = LRUCache(32_768)
        self._records = {"forced": 0.8, "quote": 0.7, "copy3": 0.6, "copy2": 0.4, "copy1": 0.2}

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
        prompt: list[int],
        learn: bool,
    ) -> None:
        self._vocabulary, self._rules, self._habits, self._learn = vocabulary, rules, habits, learn
        self._prompt = np.array(prompt, np.int32)

    def guess(self, cursor: Cursor, mask: Mask, recent: list[int]) -> Guess | None:
        """`recent` holds the last few tokens of the answer."""
        usual = (self._habits.usual(key) for key in self._keys(cursor, mask))
        guesses = [guess for guess in usual if guess and mask.allows(guess.token)][:1]
        if not guesses or guesses[0].chance < _SURE:
            fresh = [self._quoted(cursor), self._copied(recent)]
            fresh += [self._forced(cursor)] if mask.size <= _NARROW and not guesses else []
            for source, token in filter(None, fresh):
                if token is not None and mask.allows(token):
                    guesses.append(Guess(self._habits.chance(source), token, source))
        return max(guesses, default=None)

    def observe(self, cursor: Cursor, mask: Mask, guess: Guess | None, token: int) -> None:
        if self._learn:
            for key in self._keys(cursor, mask):
                self._habits.count(key, token)
            if guess and guess.source:
                self._habits.record(guess.source, guess.token == token)

    def _keys(self, cursor: Cursor, mask: Mask) -> tuple[Hashable, ...]:
        """The position, then the mask: punctuation has the same masks in every schema."""
        if mask.size > _NARROW or cursor.state.slots:
            return ()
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
        for index in self._rules.steering(cursor):
            offsets = index.find(cursor.text[cursor.opened :], self._rules.passage(cursor, index))
            if 0 < len(offsets) <= 4:
                start = int(offsets[0])
                return "quote", self._vocabulary.longest(
                    index.spans.data[start : start + _LOOKAHEAD]
                )
        return None

    def _copied(self, recent: list[int]) -> tuple[str, int | None] | None:
        """Go on with the longest run of the answer's last tokens that stands in the prompt."""
        found, places = None, np.flatnonzero(self._prompt[:-1] == (recent or [-1])[-1])
        for length in range(1, len(recent) + 1):
            if length > 1:
                places = places[self._prompt[np.maximum(places - length + 1, 0)] == recent[-length]]
            if not len(places):
                break
            found = f"copy{length}", int(self._prompt[places[-1] + 1])
        return found
