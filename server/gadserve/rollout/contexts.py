"""Tell prompts apart by what the model makes of them, with no look at their text.

A fingerprint is a few of the model's log probabilities at the start of a segment. Prompts with
about the same fingerprint are one context.
"""

import numpy as np

from gadserve import tuning
from gadserve.rollout import fingerprints
from gadserve.rollout.recent import remember
from gadserve.sampler.rows import Drawn


def fingerprint(drawn: Drawn, allowed: bytes, temperature: float) -> bytes:
    """It does not depend on the token drawn. `allowed` lists the tokens that were peeked at."""
    token, logp, best, kept, _, _, peeked = drawn
    heat = float(temperature or 1)
    return fingerprints.of_draw(peeked, allowed, int(token), logp, kept, best, heat).tobytes()


def context_of(fingerprint: bytes) -> int:
    return fingerprints.rounded_hash(fingerprint, tuning.SAME_CONTEXT)


def compile_fingerprints() -> None:
    """Call each kernel once, so that no request waits for numba."""
    contexts, seen = Contexts(), fingerprint(Drawn(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), b"", 1)
    contexts.add(context_of(seen), seen)
    contexts.cover(seen)


class Contexts:
    """The recent contexts of the segments that start at one position."""

    def __init__(self) -> None:
        self._fingerprints: dict[int, bytes] = {}
        self._bounds = np.zeros((2, 0), np.float32)
        self.lessons = 0

    def __len__(self) -> int:
        return len(self._fingerprints)

    def add(self, context: int, fingerprint: bytes) -> None:
        remember(self._fingerprints, context, fingerprint, tuning.RECENT_CONTEXTS)
        alike = [each for each in self._fingerprints.values() if len(each) == len(fingerprint)]
        margins = tuning.CONTEXT_NOISE, tuning.CONTEXT_SLACK
        self._bounds = fingerprints.bounds_of(b"".join(alike), len(alike), *margins)
        self.lessons += 1

    def cover(self, fingerprint: bytes) -> bool:
        return fingerprints.share_outside(fingerprint, self._bounds) <= tuning.NOVEL_SHARE
