"""Find the span of a source that the model meant, when what it wrote is not quite there."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from gadserve.quoting.alignment import copied, paraphrased
from gadserve.quoting.concordance import Concordance
from gadserve.quoting.likeness import Likeness
from gadserve.quoting.passages import Passages, Span
from gadserve.quoting.terms import Terms
from gadserve.text.folding import fold

_LABEL = re.compile(r"\[[^\[\]]{1,60}\]:? ?(?=.)")  # As in "[kb-3] Refunds take".
_WRAPPING = "\"'«»「」『』` "
_LEAST_SHARE = 0.45
_COPY_BONUS = 0.1  # A tight span is better than its sentence, unless that holds a lot more.
_NAMED_BONUS = 0.1
_SENTENCES_TRIED = 5
_MOST_TERMS = 1_000  # Aligning takes more than linear time in the quote.


class Snap(NamedTuple):
    source: str | int
    text: str
    faithful: bool  # It does not differ in substance from what was meant.


class _Candidate(NamedTuple):
    score: float
    span: Span
    faithful: bool


class Snapper:
    """Keep one for a request: it reads the source once, and only if it has to."""

    def __init__(self, passages: Passages) -> None:
        self._passages = passages

    @cached_property
    def _source(self) -> Concordance:
        return Concordance(self._passages)

    def nearest(self, meant: str, named: str | None) -> Snap | None:
        """The snap's text is the source's own, and its `source` the id as a string."""
        named = named if named in self._passages else None
        literal = self._literal(meant, named)
        if literal and named in (None, literal.span.passage):
            return self._snap(literal)
        candidates = [*filter(None, [literal]), *self._loose(_bare(meant), named)]

        def merit(candidate: _Candidate) -> float:
            favoured = candidate.span.passage == named and (candidate.faithful or not literal)
            return candidate.score + _NAMED_BONUS * favoured + candidate.faithful / 100

        return self._snap(max(candidates, key=merit)) if candidates else None

    def _snap(self, candidate: _Candidate) -> Snap:
        name, start, end = candidate.span
        return Snap(name, self._passages[name][start:end], candidate.faithful)

    def _literal(self, meant: str, named: str | None) -> _Candidate | None:
        names = sorted(self._passages, key=lambda name: name != named)
        for text in (meant, _bare(meant)):
            says_something = any(map(str.isalnum, text))
            if says_something and (span := next(self._passages.find(text, names, False), None)):
                return _Candidate(1 + _COPY_BONUS, span, faithful=True)
        return None

    def _loose(self, meant: str, named: str | None) -> Iterator[_Candidate]:
        terms = Terms(meant)
        if not 0 < len(terms) <= _MOST_TERMS or not len(source := self._source):
            return
        likeness = Likeness(terms, source)
        firsts = likeness.likely_sentences(range(len(source)), _SENTENCES_TRIED)
        if named is not None:
            firsts += likeness.likely_sentences(source.terms_of(named), _SENTENCES_TRIED)
        for first in dict.fromkeys(firsts) if likeness.weights else ():
            copy, paraphrase = copied(likeness, first), paraphrased(likeness, first)
            for found, bonus in ((copy, _COPY_BONUS), (paraphrase, 0)):
                if found and (share := likeness.share(whole := self._whole(found))) >= _LEAST_SHARE:
                    yield _Candidate(
                        share + bonus, self._span(whole, terms), likeness.faithful(whole)
                    )

    def _whole(self, span: range) -> range:
        """Take in the rest of a hyphenated word, so that its "non" is judged too."""
        start, stop = span.start, span.stop
        while start and self._joined(start):
            start -= 1
        while stop < len(self._source) and self._joined(stop):
            stop += 1
        return range(start, stop)

    def _joined(self, index: int) -> bool:
        """Whether a term is of one word with the last."""
        source, folded = self._source, self._passages.folded
        last, this = folded.ends[source.ends[index - 1] - 1], folded.starts[source.starts[index]]
        return bool(self._passages.within_words[last : this + 1].all())

    def _span(self, span: range, meant: Terms) -> Span:
        """Return the terms' place, with the signs and stops around them that `meant` has too."""
        source, passages = self._source, self._passages
        before, after = source.before(span.start), source.after(span[-1])
        opening = Postfix.similarity(before.rpartition("\0")[2], meant.before(0))
        closing = Prefix.similarity(after.partition("\0")[0], meant.after(len(meant) - 1))
        first = source.starts[span.start] - len(before[len(before) - opening :].lstrip())
        past = source.ends[span[-1]] + len(after[:closing].rstrip())
        start, end = int(passages.folded.starts[first]), int(passages.folded.ends[past - 1])
        while passages.within_words[start]:
            start -= 1
        while passages.within_words[end]:
            end += 1
        name, _ = source.passage(span.start)
        base, _ = passages.ranges[name]
        return Span(name, start - base, end - base)


def _bare(meant: str) -> str:
    """Return the folded text without what a model puts around a quote."""
    text = fold(meant).strip(_WRAPPING)
    text = text[label.end() :] if (label := _LABEL.match(text)) else text
    return text.strip(_WRAPPING).removeprefix("...").removesuffix("...").strip()
