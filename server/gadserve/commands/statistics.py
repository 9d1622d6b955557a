"""The statistics behind `gad eval`, `gad compare` and the benchmarks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

Z95 = 1.959964


class Share(NamedTuple):
    part: int
    whole: int

    @property
    def value(self) -> float:
        return self.part / self.whole if self.whole else 0.0

    def interval(self) -> tuple[float, float]:
        """Wilson's 95% limits."""
        n, square = self.whole + Z95**2, Z95**2
        middle = (self.part + square / 2) / n
        margin = Z95 * math.sqrt(self.part * (1 - self.value) + square / 4) / n
        return max(middle - margin, 0), min(middle + margin, 1)

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.part}/{self.whole})" if self.whole else ""


def share_of(facts: Iterable[bool]) -> Share:
    known = list(facts)
    return Share(sum(known), len(known))


class Gain(NamedTuple):
    """A difference of two shares, with its 95% limits."""

    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """0 where it may be noise."""
        return (self.low > 0) - (self.high < 0)

    def __str__(self) -> str:
        value, low, high = (f"{round(100 * each):+d}" for each in self)
        return f"{value} [{low}, {high}]"


def paired_gain(ours: Sequence[bool], base: Sequence[bool]) -> Gain:
    """Of two methods on the same cases.

    Bonett and Price's adjusted Wald interval: unlike the plain one and the bootstrap, it does not
    shrink to a point when a small sample happens to hold no disagreement.
    """
    pairs = list(zip(ours, base, strict=True))
    wins, losses, n = pairs.count((True, False)), pairs.count((False, True)), len(pairs)
    win, loss = (wins + 1) / (n + 2), (losses + 1) / (n + 2)
    margin = Z95 * math.sqrt((win + loss - (win - loss) ** 2) / (n + 2))
    return Gain((wins - losses) / n, max(win - loss - margin, -1), min(win - loss + margin, 1))


def independent_gain(ours: Share, base: Share) -> Gain:
    """Of two samples that have nothing in common. Newcombe's interval, from Wilson's."""
    (low, high), (base_low, base_high) = ours.interval(), base.interval()
    gain = ours.value - base.value
    below = math.hypot(ours.value - low, base_high - base.value)
    above = math.hypot(high - ours.value, base.value - base_low)
    return Gain(gain, gain - below, gain + above)


class Cut(NamedTuple):
    """What comes of keeping the values whose score is at least the threshold."""

    threshold: float
    coverage: Share  # Kept, of all.
    precision: Share  # Right, of those kept.


def cuts(scored: Iterable[tuple[float, bool]]) -> Iterator[Cut]:
    """From each value's score and whether it is right. The highest threshold comes first."""
    ranked, kept, right = sorted(scored, reverse=True), 0, 0
    for threshold, ties in groupby(ranked, itemgetter(0)):
        for _, is_right in ties:
            kept, right = kept + 1, right + is_right
        yield Cut(threshold, Share(kept, len(ranked)), Share(right, kept))
