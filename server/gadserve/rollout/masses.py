"""Add up masses, which are logarithms. At temperature 0 the best branch stands for them all."""

import math
from collections.abc import Callable, Iterable

Combine = Callable[[Iterable[float]], float]


def log_sum(terms: Iterable[float]) -> float:
    terms = list(terms)
    top = max(terms, default=-math.inf)
    return top if top == -math.inf else top + math.log(sum(math.exp(term - top) for term in terms))


def log_add(one: float, other: float) -> float:
    top, low = (one, other) if one > other else (other, one)
    return top if low == -math.inf else top + math.log1p(math.exp(low - top))


def best(terms: Iterable[float]) -> float:
    return max(terms, default=-math.inf)


def combining(greedy: bool) -> Combine:
    return best if greedy else log_sum
