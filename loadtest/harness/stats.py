"""The cells of the tables, which are empty where there is nothing to count."""

from collections.abc import Iterable

import numpy as np
from gadserve.commands.statistics import Share


def percentile(values: Iterable[float | None], q: float) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.percentile(known, q)) if known else None


def ratio(value: float | None, base: float | None) -> float | None:
    return value / base if value is not None and base else None


def share(count: int, total: int) -> str | None:
    return str(Share(count, total)) or None
