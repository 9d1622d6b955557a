"""The arithmetic on fingerprints. There is one every few tokens, too many for numpy's calls."""

import numpy as np
from numpy.typing import NDArray

from gadserve.compiling import kernel

Floats = NDArray[np.float32]

_TOKENS = 30  # In a fingerprint.
_LEAST_LOG = -60.0  # Top-k leaves minus infinity.


@kernel
def of_draw(
    peeked: bytes, allowed: bytes, token: int, logp: float, kept: float, best: float, heat: float
) -> Floats:
    logits, numbers = np.frombuffer(peeked, np.float32), [kept, best]
    if len(logits):
        own = logits[np.searchsorted(np.frombuffer(allowed, np.int32), token)]
        for logit in logits[:: -(-len(logits) // _TOKENS)]:
            numbers.append((logit - own) / heat + logp)
    return np.array([max(number, _LEAST_LOG) for number in numbers]).astype(np.float32)


@kernel
def rounded_hash(fingerprint: bytes, unit: float) -> int:
    code = 0
    for number in np.frombuffer(fingerprint, np.float32):
        code = code * 1_000_003 + int(number // unit)
    return code


@kernel
def share_outside(fingerprint: bytes, bounds: Floats) -> float:
    numbers = np.frombuffer(fingerprint, np.float32)
    if len(numbers) != bounds.shape[1]:
        return 1.0
    return float(np.mean((numbers < bounds[0]) | (numbers > bounds[1])))


@kernel
def bounds_of(fingerprints: bytes, count: int, noise: float, slack: float) -> Floats:
    numbers = np.frombuffer(fingerprints, np.float32).reshape(count, -1)
    bounds = np.empty((2, numbers.shape[1]), np.float32)
    for column in range(numbers.shape[1]):
        low, high = numbers[:, column].min(), numbers[:, column].max()
        margin = noise + slack * (high - low)
        bounds[0, column], bounds[1, column] = low - margin, high + margin
    return bounds
