"""The whole sentences of a source, as evidence is cited."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gadserve.quoting.concordance import Concordance
from gadserve.quoting.likeness import Likeness
from gadserve.quoting.terms import Terms

_OPENERS = re.compile(r"[\"'“‘«¿¡(\[$€£]*$")
_CLOSERS = re.compile(r"[^\s\0\w]*")


class Sentence(NamedTuple):
    passage: str
    start: int  # In the text of all the passages.
    end: int


class Excerpt(NamedTuple):
    passage: str
    text: str  # One sentence or more.


class Sentences:
    def __init__(self, source: Concordance) -> None:
        self._source, self._passages = source, source.passages

    def excerpt(self, first: Sentence, last: Sentence | None = None) -> Excerpt:
        return Excerpt(first.passage, self._passages.text[first.start : (last or first).end])

    def around(self, quote: str, passage: str) -> list[Sentence]:
        """Return those that a span of the passage touches, at its first place."""
        start, end = self._passages.ranges.get(passage, (0, 0))
        if (found := self._passages.text.find(quote, start, end)) < 0:
            return []
        source, starts = self._source, self._passages.folded.starts
        low, high = starts.searchsorted([found, found + len(quote)]).tolist()
        terms = range(source.ends.searchsorted(low, "right"), source.starts.searchsorted(high))
        return list(self._over(terms))

    def likely(self, claim: str, count: int) -> list[Sentence]:
        """Return those that share most words with a claim."""
        if not len(source := self._source) or not len(terms := Terms(claim)):
            return []
        firsts = Likeness(terms, source).likely_sentences(range(len(source)), count)
        return [self._of(source.sentence(first)) for first in firsts]

    def before(self, sentence: Sentence) -> Sentence | None:
        """Return the one that it follows, which may say who "he" or "it" is."""
        folded = int(self._passages.folded.starts.searchsorted(sentence.start))
        if not (first := int(self._source.ends.searchsorted(folded, "right"))):
            return None
        earlier = self._of(self._source.sentence(first - 1))
        is_adjacent = "\0" not in self._passages.text[earlier.end : sentence.start]
        return earlier if is_adjacent else None

    def _over(self, terms: range) -> Iterator[Sentence]:
        index = terms.start
        while index < terms.stop:
            yield self._of(sentence := self._source.sentence(index))
            index = sentence.stop

    def _of(self, terms: range) -> Sentence:
        source, folded, text = self._source, self._passages.folded, self._passages.text
        start = int(folded.starts[source.starts[terms.start]])
        end = int(folded.ends[source.ends[terms[-1]] - 1])
        opening, closing = (
            _OPENERS.search(text[max(start - 4, 0) : start]),
            _CLOSERS.match(text, end),
        )
        assert opening and closing
        start, end = start - len(opening[0]), closing.end()
        while self._passages.within_words[start]:
            start -= 1
        while self._passages.within_words[end]:
            end += 1
        return Sentence(source.passage(terms.start)[0], start, end)
