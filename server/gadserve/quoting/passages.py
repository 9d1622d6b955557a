"""The passages of one source, prepared once for every quote of a request."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gadserve.quoting.boundaries import within_words
from gadserve.text.folding import BREAK, Folded, finder, fold


class Span(NamedTuple):
    """Offsets count the code points of the passage as it was given."""

    passage: str
    start: int
    end: int


class Passages(dict[str, str]):
    """Texts by id. They are prepared as one `text`, in which a NUL follows each."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        super().__init__(texts)
        self.text = "\0".join([*self.values(), ""])
        edges = accumulate((len(text) + 1 for text in self.values()), initial=0)
        self.ranges = {
            name: (start, start + len(text))
            for (name, text), start in zip(self.items(), edges, strict=False)
        }

    @cached_property
    def within_words(self) -> NDArray[np.bool_]:
        return within_words(self.text)

    @cached_property
    def folded(self) -> Folded:
        return Folded(self.text)

    @cached_property
    def folded_ranges(self) -> dict[str, tuple[int, int]]:
        edges = np.array(list(self.ranges.values()), np.int32)
        found = np.searchsorted(self.folded.starts, edges).tolist()
        return {name: (start, end) for name, (start, end) in zip(self, found, strict=True)}

    @cached_property
    def _cuts(self) -> bytes:
        """For each offset, 1 if a quote may begin or end there."""
        return (~self.within_words).tobytes()

    @cached_property
    def _folded_cuts(self) -> bytes:
        starts = self.folded.starts
        cuts = ~self.within_words.take(starts)
        cuts[1:] &= starts[1:] != starts[:-1]  # Not within what one character folded to.
        return cuts.tobytes()

    def warm(self, exact: bool) -> None:
        """Build the tables now, so that no search waits for them."""
        _ = self._cuts if exact else (self._folded_cuts, self.folded_ranges, self.folded.ends)

    def find(self, quote: str, names: Iterable[str], exact: bool) -> Iterator[Span]:
        """Yield each place where the quote stands in these passages, with its words whole."""
        if exact:
            return self._find_exactly(quote, names)
        return self._find_folded(quote, names)

    def _find_exactly(self, quote: str, names: Iterable[str]) -> Iterator[Span]:
        wanted = re.compile(re.escape(quote))
        for name in names if quote else ():
            base, _ = bounds = self.ranges[name]
            for start, end in _matches(wanted, self.text, self._cuts, *bounds):
                yield Span(name, start - base, end - base)

    def _find_folded(self, quote: str, names: Iterable[str]) -> Iterator[Span]:
        folded, quote = self.folded, fold(quote)
        wanted = finder(quote, breaks=BREAK in folded.text)
        for name in names if quote else ():
            base, bounds = self.ranges[name][0], self.folded_ranges[name]
            for start, end in _matches(wanted, folded.text, self._folded_cuts, *bounds):
                yield Span(name, int(folded.starts[start]) - base, int(folded.ends[end - 1]) - base)


def _matches(
    wanted: re.Pattern[str], text: str, cuts: bytes, start: int, end: int
) -> Iterator[tuple[int, int]]:
    """Yield the matches that run from cut to cut. One may overlap the last."""
    while start >= 0 and (match := wanted.search(text, start, end)):
        if cuts[match.start()] and cuts[match.end()]:
            yield match.span()
        start = cuts.find(1, match.start() + 1, end)
