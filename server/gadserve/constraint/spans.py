"""The strings that a request's `context` allows: spans of passages, or items of a set.

They are kept out of the grammar, so a new context costs no compile and evicts nothing.
"""

from msgspec import Struct

from gadserve.constraint.vocabulary import Vocabulary
from gadserve.index.matching import Matches, Next, Reading, SpanMatcher

_MOST_REMEMBERED = 256
_LONGEST_STEP = 64  # How many bytes back a remembered string is looked for.


class Spans(Struct, frozen=True, array_like=True):
    """What one check allows."""

    index: str  # The key of its source's index.
    by: str | None = None  # The sibling property that names the passage.


class SpanReader:
    """Follows the strings of one text, which grow a token at a time."""

    def __init__(self, matcher: SpanMatcher, by: str | None) -> None:
        self.matcher, self.by = matcher, by
        self._beginnings: dict[str | None, Matches] = {}
        self._found: dict[tuple[str | None, bytes], Reading] = {}

    def find(self, content: bytes, passage: str | None) -> Reading:
        if (reading := self._found.get((passage, content))) is None:
            known, matches = self._longest_known(content, passage)
            if len(self._found) > _MOST_REMEMBERED:
                self._found.clear()
            reading = self._found[passage, content] = self.matcher.read(matches, content[known:])
        return reading

    def allows(self, content: bytes, passage: str | None, closed: bool, room: int | None) -> bool:
        """Whether the string ends here if it is `closed`, or else can within `room` characters."""
        matches, may_end, places = self.find(content, passage)
        if closed:
            return may_end
        return places > 0 if room is None else self.matcher.can_end(matches, room)

    def following(
        self, content: bytes, passage: str | None, vocabulary: Vocabulary, room: int | None
    ) -> Next:
        """Return the tokens that may follow `content`. A quote's last word must fit in `room`."""
        matches = self.find(content, passage).matches
        return self.matcher.following(matches, vocabulary.trie, vocabulary.characters, room)

    def _longest_known(self, content: bytes, passage: str | None) -> tuple[int, Matches]:
        for size in range(len(content) - 1, max(len(content) - _LONGEST_STEP, 0), -1):
            if reading := self._found.get((passage, content[:size])):
                return size, reading.matches
        if passage not in self._beginnings:
            self._beginnings[passage] = self.matcher.begin(passage)
        return 0, self._beginnings[passage]
