"""How much of a text that the model meant a stretch of the source holds."""

from itertools import pairwise, zip_longest

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from gadserve.quoting.concordance import Concordance, Ints
from gadserve.quoting.terms import Kind, Term, Terms

_SHORTEST_WITH_TYPO = 5
_FAITHFUL_SHARE = 2 / 3
_FEWEST_SHARED_WORDS = 2


class Likeness:
    """Terms are compared by label: the index of the first term of `meant` that they match."""

    def __init__(self, meant: Terms, source: Concordance) -> None:
        self.meant, self.source = meant, source
        firsts: dict[str, int] = {}
        self.labels = [firsts.setdefault(term.key, i) for i, term in enumerate(meant.terms)]
        self.found = self._labels_by_key(firsts)[source.keys]  # Of the source's terms, or -1.
        self.weights = {
            label: source.rarity(key)
            for key, label in firsts.items()
            if self._kind(label) not in (Kind.FUNCTION, Kind.NEGATION)
        }

    def _kind(self, index: int) -> Kind:
        return self.meant.terms[index].kind

    def _labels_by_key(self, firsts: dict[str, int]) -> Ints:
        numbers, keys = self.source.numbers, list(self.source.numbers)
        labels = np.full(len(keys), -1, np.int32)
        for key, label in firsts.items():
            if key in numbers:
                labels[numbers[key]] = label
            elif self._kind(label) is Kind.WORD:
                near = process.extract(key, keys, scorer=OSA.distance, score_cutoff=1)
                is_long = len(self.meant.terms[label].form) >= _SHORTEST_WITH_TYPO
                for other, _, number in near if is_long else ():
                    if other[0] == key[0] and other.isalpha() and labels[number] < 0:
                        labels[number] = label
        return labels

    def shared(self, span: range) -> set[int]:
        """Return the labels of the content terms that the span holds."""
        found = self.found[span.start : span.stop].tolist()
        pairs, labels = set(pairwise(found)), self.labels
        # One character alone says little, so it counts only beside its neighbour.
        paired = {label for pair in pairwise(labels) if pair in pairs for label in pair}
        return {
            label
            for label in self.weights.keys() & found
            if self._kind(label) is not Kind.CHARACTER or label in paired or len(labels) == 1
        }

    def share(self, span: range) -> float:
        """Return the share of the weight that the span holds, or 0 if that may be chance."""
        shared = self.shared(span)
        words = sum(0.5 if self._kind(label) is Kind.CHARACTER else 1 for label in shared)
        if words < _FEWEST_SHARED_WORDS and len(shared) < len(self.weights):
            return 0.0
        return sum(self.weights[label] for label in shared) / sum(self.weights.values())

    def faithful(self, span: range) -> bool:
        shared, terms = self.shared(span), self.source.terms[span.start : span.stop]
        forms = {term.form for term in terms}
        found = self.found[span.start : span.stop].tolist()
        missing = [index for index in self.weights if index not in shared]
        names = [index for index in range(len(self.meant)) if self._is_name(index, shared)]
        shares_enough = len(shared) >= _FAITHFUL_SHARE * len(self.weights)
        same_polarity = _negated(self.meant.terms, self.labels) == _negated(terms, found)
        lacks_a_literal = any(self._kind(index) is Kind.LITERAL for index in missing)
        has_the_names = all(self.meant.terms[index].form in forms for index in names)
        keeps_the_facts = has_the_names and not lacks_a_literal and self._figures_in_order(found)
        return shares_enough and same_polarity and keeps_the_facts

    def _figures_in_order(self, found: list[int]) -> bool:
        """From 5 to 9 is not from 9 to 5."""
        rest = iter(found)
        return all(label in rest for label in self.labels if self._kind(label) is Kind.LITERAL)

    def _is_name(self, index: int, shared: set[int]) -> bool:
        """A capital that opens a sentence marks a name only if the span has nothing like it."""
        if self._kind(index) is not Kind.WORD or not self.meant.written(index)[0].isupper():
            return False
        opens = index == 0 or "." in self.meant.before(index)
        no_case = self.meant.text.isupper() or (self.meant.text.istitle() and len(self.meant) > 3)
        return self.labels[index] not in shared if opens or no_case else True

    def likely_sentences(self, within: range, count: int) -> list[int]:
        """Return the first terms of the sentences that share most, in words and in word order."""
        weights = np.zeros(len(self.labels))
        weights[list(self.weights)] = list(self.weights.values())
        hits = within.start + np.flatnonzero(self.found[within.start : within.stop] >= 0)
        sentences = np.searchsorted(self.source.sentences, hits, "right") - 1
        labels, size = self.found[hits].astype(np.int64), len(self.labels)
        distinct = np.unique(sentences * size + labels)
        scores = np.bincount(distinct // size, weights[distinct % size])
        pairs = labels[:-1] * size + labels[1:]
        wanted = [first * size + second for first, second in pairwise(self.labels)]
        in_order = (np.diff(hits) == 1) & np.isin(pairs, wanted)
        distinct = np.unique(sentences[1:][in_order] * size**2 + pairs[in_order])
        scores = scores + np.bincount(distinct // size**2, minlength=len(scores))
        best = np.argsort(-scores, kind="stable")[:count]
        return self.source.sentences[best[scores[best] > 0]].tolist()  # type: ignore[no-any-return]


def _negated(terms: list[Term], labels: list[int]) -> list[int]:
    """Return the label of the content term that follows each negation."""
    content = [index for index, term in enumerate(terms) if term.kind is not Kind.FUNCTION]
    return sorted(
        -1 if following is None else labels[following]
        for index, following in zip_longest(content, content[1:])
        if terms[index].kind is Kind.NEGATION
    )
