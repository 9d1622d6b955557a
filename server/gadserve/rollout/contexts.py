"""Tell prompts apart by what the model makes of them, with no look at their text.

A fingerprint is a few of the model's log probabilities at the start of a segment. Prompts with
about the same fingerprint are one context.
"""

from typing import TypeVar

import numpy as np

from gadserve import tuning
from gadserve.sampler.rows import Drawn

T = TypeVar("T")

_TOKENS = 30  # In a fingerprint.
_LEAST_LOG = -60.0  # Top-k leaves minus infinity.


def fingerprint(drawn: Drawn, allowed: bytes, temperature: float) -> bytes:
    """It does not depend on the token drawn. `allowed` lists the tokens that were peeked at."""
    logits = np.frombuffer(drawn.peeked, np.float32) / (temperature or 1)
    if len(logits):
        own = logits[np.searchsorted(np.frombuffer(allowed, np.int32), int(drawn.token))]
        logits = logits[:: -(-len(logits) // _TOKENS)] - own + drawn.logp
    numbers = np.array([drawn.kept, drawn.best, *logits], np.float32)
    return numbers.clip(_LEAST_LOG).tobytes()


def context_of(fingerprint: bytes) -> int:
    return hash((np.frombuffer(fingerprint, np.float32) // tuning.SAME_CONTEXT).tobytes())


def remember(by_context: dict[int, T], context: int, item: T) -> None:
    """Keep the latest item of each of the recent contexts."""
    by_context.pop(context, None)
    by_context[context] = item
    if len(by_context) > tuning.RECENT_CONTEXTS:
        del by_context[next(iter(by_context))]


class Contexts:
    """The recent contexts of the segments that start at one position."""

    def __init__(self) -> None:
        self._fingerprints: dict[int, bytes] = {}
        self._bounds = np.zeros((2, 0), np.float32)
        self.lessons = 0

    def __len__(self) -> int:
        return len(self._fingerprints)

    def add(self, fingerprint: bytes) -> None:
        remember(self._fingerprints, context_of(fingerprint), fingerprint)
        alike = [each for each in self._fingerprints.values() if len(each) == len(fingerprint)]
        numbers = np.frombuffer(b"".join(alike), np.float32).reshape(len(alike), -1)
        low, high = numbers.min(0), numbers.max(0)
        slack = tuning.CONTEXT_NOISE + tuning.CONTEXT_SLACK * (high - low)
        self._bounds = np.stack([low - slack, high + slack])
        self.lessons += 1

    def cover(self, fingerprint: bytes) -> bool:
        numbers, (low, high) = np.frombuffer(fingerprint, np.float32), self._bounds
        if len(numbers) != len(low):
            return False
        return bool(np.mean((numbers < low) | (numbers > high)) <= tuning.NOVEL_SHARE)
