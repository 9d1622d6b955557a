"""Where each term, clause and sentence of a source stands."""

import math

import numpy as np
from numpy.typing import NDArray

from gadserve.quoting.passages import Passages
from gadserve.quoting.terms import Terms
from gadserve.text.characters import pattern

Ints = NDArray[np.integer]

_SENTENCE_END = pattern(r"""
    (?<! \b\p{Lu} | \b(?:Mr|Mrs|Ms|Dr|St|No|vs) ) [.!?] ["')\]]? \x20 (?!\p{Ll}) | [。！？।\0]
""")
_CLAUSE_END = pattern(r"[,;:] ['\x22]? \x20 | [，；：—()（）] | \x20 [-–] \x20")
_LONGEST_SENTENCE = 120  # Terms. A text with no full stops is cut into pieces of this size.


class Concordance(Terms):
    def __init__(self, passages: Passages) -> None:
        super().__init__(passages.folded.text)
        self.passages, self.names = passages, list(passages)
        self.numbers: dict[str, int] = {}  # Of each key.
        numbers = (self.numbers.setdefault(term.key, len(self.numbers)) for term in self.terms)
        self.keys = np.fromiter(numbers, np.int32, len(self))
        self._counts = np.bincount(self.keys)
        firsts = [start for start, _ in passages.folded_ranges.values()]
        self._passages = self._edges(firsts)
        sentences = self._edges([end.end() for end in _SENTENCE_END.finditer(self.text)])
        self.sentences = _cut_to_size(np.unique([0, *sentences]))
        clauses = self._edges([end.end() for end in _CLAUSE_END.finditer(self.text)])
        self._clauses = np.union1d(clauses, self.sentences)

    def _edges(self, offsets: list[int]) -> Ints:
        """Return the first term at or after each offset, and then the count of all terms."""
        return np.append(np.searchsorted(self.starts, offsets), len(self))

    def rarity(self, key: str) -> float:
        """A word that the source lacks weighs as much as one that it has once."""
        count = self._counts[self.numbers[key]] if key in self.numbers else 1
        return 1 + math.log(len(self) / count)

    def passage(self, index: int) -> tuple[str, range]:
        """Return the id and the terms of the passage that holds a term."""
        number = int(np.searchsorted(self._passages, index, "right")) - 1
        return self.names[number], _around(self._passages, index)

    def terms_of(self, name: str) -> range:
        number = self.names.index(name)
        return range(*self._passages[number : number + 2])

    def sentence(self, index: int) -> range:
        return _around(self.sentences, index)

    def clause(self, index: int) -> range:
        return _around(self._clauses, index)


def _around(edges: Ints, index: int) -> range:
    following = int(np.searchsorted(edges, index, "right"))
    return range(edges[following - 1], edges[following])


def _cut_to_size(edges: Ints) -> Ints:
    long = np.flatnonzero(np.diff(edges) > _LONGEST_SENTENCE)
    cuts = [np.arange(edges[each], edges[each + 1], _LONGEST_SENTENCE) for each in long]
    return np.unique(np.concatenate([edges, *cuts]))
