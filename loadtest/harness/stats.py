"""The statistics behind the tables."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

Z95 = 1.959964


def percentile(values: Iterable[float | None], q: float) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.percentile(known, q)) if known else None


def ratio(value: float | None, base: float | None) -> float | None:
    return value / base if value is not None and base else None


def share(count: int, total: int) -> str | None:
    return f"{count / total:.0%} ({count}/{total})" if total else None


def paired_interval(ours: Sequence[bool], base: Sequence[bool]) -> tuple[float, float, float]:
    """Return the gain in accuracy on the same cases, and its 95% limits.

    Bonett and Price's adjusted Wald interval: unlike the plain one and the bootstrap, it does not
    shrink to a point when a small sample happens to hold no disagreement.
    """
    pairs = list(zip(ours, base, strict=True))
    wins, losses, n = pairs.count((True, False)), pairs.count((False, True)), len(pairs)
    win, loss = (wins + 1) / (n + 2), (losses + 1) / (n + 2)
    margin = Z95 * math.sqrt((win + loss - (win - loss) ** 2) / (n + 2))
    return (wins - losses) / n, max(win - loss - margin, -1), min(win - loss + margin, 1)
