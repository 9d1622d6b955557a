"""Find the span of a source that the model meant, when what it wrote is not quite there."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from gadserve.quoting.alignment import copied, paraphrased
from gadserve.quoting.concordance import Concordance
from gadserve.quoting.likeness import Likeness
from gadserve.quoting.passages import Passages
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


class Candidate(NamedTuple):
    score: float
    snap: Snap


def best_snap(literal: Snap | None, loose: Iterable[Candidate], named: str | None) -> Snap | None:
    """`literal` is the text meant, if some other passage than the one `named` holds it."""

    def merit(candidate: Candidate) -> float:
        source, _, faithful = candidate.snap
        favoured = source == named and (faithful or not literal)
        return candidate.score + _NAMED_BONUS * favoured + faithful / 100

    candidates = [Candidate(1 + _COPY_BONUS, literal)] if literal else []
    candidates += loose
    return max(candidates, key=merit).snap if candidates else None


class Snapper:
    """It reads its passages once, and only if it has to."""

    def __init__(self, passages: Passages) -> None:
        self._passages = passages

    @cached_property
    def source(self) -> Concordance:
        return Concordance(self._passages)

    def candidates(self, meant: str, named: str | None) -> Iterator[Candidate]:
        """`meant` is bare. A snap's text is the source's own, and its id is a string."""
        terms = Terms(meant)
        if not 0 < len(terms) <= _MOST_TERMS or not len(source := self.source):
            return
        likeness = Likeness(terms, source)
        firsts = likeness.likely_sentences(range(len(source)), _SENTENCES_TRIED)
        if named is not None and named in self._passages:
            firsts += likeness.likely_sentences(source.terms_of(named), _SENTENCES_TRIED)
        for first in dict.fromkeys(firsts) if likeness.weights else ():
            copy, paraphrase = copied(likeness, first), paraphrased(likeness, first)
            for found, bonus in ((copy, _COPY_BONUS), (paraphrase, 0)):
                if found and (share := likeness.share(whole := self._whole(found))) >= _LEAST_SHARE:
                    snap = Snap(*self._text(whole, terms), likeness.faithful(whole))
                    yield Candidate(share + bonus, snap)

    def _whole(self, span: range) -> range:
        """Take in the rest of a hyphenated word, so that its "non" is judged too."""
        start, stop = span.start, span.stop
        while start and self._joined(start):
            start -= 1
        while stop < len(self.source) and self._joined(stop):
            stop += 1
        return range(start, stop)

    def _joined(self, index: int) -> bool:
        """Whether a term is of one word with the last."""
        source, folded = self.source, self._passages.folded
        last, this = folded.ends[source.ends[index - 1] - 1], folded.starts[source.starts[index]]
        return bool(self._passages.within_words[last : this + 1].all())

    def _text(self, span: range, meant: Terms) -> tuple[str, str]:
        """Return the terms' passage and text, with the signs around them that `meant` has too."""
        source, passages = self.source, self._passages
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
        return source.passage(span.start)[0], passages.text[start:end]


def bare(meant: str) -> str:
    """Return the folded text without what a model puts around a quote."""
    text = fold(meant).strip(_WRAPPING)
    text = text[label.end() :] if (label := _LABEL.match(text)) else text
    return text.strip(_WRAPPING).removeprefix("...").removesuffix("...").strip()
