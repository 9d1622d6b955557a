"""What a step costs on this device, measured as the engine runs, and so which drafts pay.

A step's time is fitted as a fixed part, a part for each token, and one for each kind of CUDA graph
that it loses: the full graph of a batch with one token a request, and any graph past a size.
"""

import math
import time
from collections.abc import Callable

import numpy as np

_MEMORY = 256  # Steps.
_REFIT = 16  # Steps.
_PRIOR_STEPS = 0.5
_USUAL_TOKENS = 256  # The unit of tokens in the fit.
_OUTLIER = 4.0  # A step that takes this many times the forecast was held up by something else.
_LEAST_CHANCE = 0.15
_CHANCE_STEPS = 20  # Drafts are kept by their least chance, so it takes few values.


class Costs:
    """`step_in_tokens` is a first guess at how many tokens cost as much as a step's fixed part."""

    def __init__(self, step_in_tokens: float, largest_graph: int) -> None:
        self.clock: Callable[[], float] = time.perf_counter
        self._largest_graph = largest_graph
        self._guess = np.array([1, _USUAL_TOKENS / step_in_tokens, 0, 0])
        self._parts: list[float] = self._guess.tolist()
        self._products, self._targets = np.zeros((4, 4)), np.zeros(4)
        self._samples: list[tuple[float, ...]] = []
        self._is_fitted = False
        self._last_end: float | None = None

    def least_chance(self, load: int) -> float:
        """A drafted token that is accepted spares its request one step, which `load` share."""
        token = self._parts[1] / _USUAL_TOKENS
        chance = token / (token + self._parts[0] / max(load, 1))
        return max(round(chance * _CHANCE_STEPS) / _CHANCE_STEPS, _LEAST_CHANCE)

    def pays(self, load: int, drafted: int, accepted: float, has_prefill: bool) -> bool:
        """Whether a step gives more tokens a second with its drafts, of which some are accepted."""
        plain = self._seconds(self._features(load, mixed=has_prefill))
        drafting = self._seconds(self._features(load + drafted, mixed=True))
        return (load + accepted) * plain > load * drafting

    def forecast(self, tokens: int, requests: int) -> float:
        """Return the seconds of a step, or infinity until some have been measured."""
        features = self._features(tokens, mixed=tokens > requests)
        return self._seconds(features) if self._is_fitted else math.inf

    def step_ended(self, tokens: int, requests: int, goes_on: bool) -> None:
        """`goes_on` says that the next step has no wait for work before it."""
        began, ended = self._last_end, self.clock()
        self._last_end = ended if goes_on and tokens else None
        if began is None or not tokens:
            return
        features, seconds = self._features(tokens, mixed=tokens > requests), ended - began
        if self._is_fitted:
            seconds = min(seconds, _OUTLIER * self._seconds(features))
        self._samples.append((*features, seconds))
        if len(self._samples) == _REFIT:
            self._fit()

    def _features(self, tokens: int, mixed: bool) -> tuple[float, ...]:
        has_graphs, is_large = self._largest_graph > 0, tokens > self._largest_graph
        return 1, tokens / _USUAL_TOKENS, has_graphs and mixed, has_graphs and is_large

    def _seconds(self, features: tuple[float, ...]) -> float:
        return sum(map(float.__mul__, self._parts, features))

    def _fit(self) -> None:
        """Least squares, held to the first guess in whatever the steps leave open."""
        samples, self._samples = np.array(self._samples, np.float64), []
        features, seconds = samples[:, :-1], samples[:, -1]
        kept = 1 - _REFIT / _MEMORY
        self._products = kept * self._products + features.T @ features
        self._targets = kept * self._targets + features.T @ seconds
        guess = self._guess * self._targets[0] / (self._products[0] @ self._guess)
        prior = _PRIOR_STEPS * np.diag([1, 1 / self._guess[1] ** 2, 1, 1])
        parts = np.linalg.solve(self._products + prior, self._targets + prior @ guess)
        self._parts, self._is_fitted = np.maximum(parts, guess / 16).tolist(), True
