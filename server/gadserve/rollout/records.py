"""How often each way of guessing is right."""

from enum import IntEnum

_PRIOR_TRIES, _MOST_TRIES = 4, 64


class Source(IntEnum):
    """Where a guess comes from, unless that is the habit of its place."""

    RUN_1, RUN_2, RUN_3, RUN_6, RUN_12 = range(5)  # It has followed so many of the last tokens.
    DICTATED = 5  # It is the longest token of a text that the grammar or a passage dictates.
    DICTATED_RUN = 6  # It begins such a text, and has followed a run.
    OPTION = 7  # It begins one of a few such texts.
    PAIR = 8  # In a program, it is what usually follows the last token.
    PAIR_RUN = 9  # It has also followed a run.
    CLOSING = 10  # It is the usual end of a string.
    LISTED = 11  # Of the few words that are allowed, it is the first in the prompt.


_FIRST_CHANCES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.7, 0.9, 0.4, 0.4, 0.6, 0.2, 0.5)


class Record:
    """The share of the recent guesses of one kind that were right."""

    __slots__ = ("_tries", "chance")

    def __init__(self, chance: float) -> None:
        self.chance, self._tries = chance, _PRIOR_TRIES

    def count(self, right: bool) -> None:
        self._tries += self._tries < _MOST_TRIES
        self.chance += (right - self.chance) / self._tries


class Records(dict[tuple[Source, int], Record]):
    """By a guess's source and grade: its token's kind, its pair's share or its string's size."""

    def __missing__(self, key: tuple[Source, int]) -> Record:
        return self.setdefault(key, Record(_FIRST_CHANCES[key[0]]))
