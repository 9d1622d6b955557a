"""The draw on a CPU. A row at a time stays in cache, and a narrow mask is read as a short list."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gadserve.sampler.rows import Drawn, Row

Floats = NDArray[np.float32]
_BLOCK = 256


class MaskForm(NamedTuple):
    """The allowed tokens if they are few, the banned ones if those are, else the bits."""

    allowed: NDArray[np.intp] | None = None
    banned: NDArray[np.intp] | None = None
    bits: bytes = b""


def _unpack(bits: bytes, vocabulary: int) -> NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=vocabulary, bitorder="little").view(
        bool
    )


def mask_form(bits: bytes, vocabulary: int) -> MaskForm:
    allowed = _unpack(bits, vocabulary)
    count = np.count_nonzero(allowed)
    if count <= vocabulary // 16:
        return MaskForm(allowed=np.flatnonzero(allowed))
    if vocabulary - count <= vocabulary // 16:
        return MaskForm(banned=np.flatnonzero(~allowed))
    return MaskForm(bits=bits)


def tokens_in(mask: MaskForm, vocabulary: int) -> NDArray[np.intp]:
    if mask.allowed is not None:
        return mask.allowed
    if mask.banned is not None:
        return np.delete(np.arange(vocabulary), mask.banned)
    return np.flatnonzero(_unpack(mask.bits, vocabulary))


def _exponentials(x_N: Floats) -> tuple[Floats, float]:
    top = x_N.max(initial=-np.inf)
    shifted_N = x_N - top
    return np.exp(shifted_N, out=shifted_N), float(top)


def _log(mass: float) -> float:
    return math.log(mass) if mass > 0 else -math.inf


def draw(logits_V: Floats, row: Row, mask: MaskForm) -> Drawn:
    x_V = logits_V if row.temperature in (0, 1) else logits_V * np.float32(1 / row.temperature)
    favourite = int(x_V.argmax())
    top = float(x_V[favourite])
    e_V = x_V - top
    np.exp(e_V, out=e_V)
    norm = top + _log(e_V.sum())

    ids_N = mask.allowed
    if mask.banned is not None and not row.tokens and row.temperature:
        # Free text: the one pass of exponentials serves the draw too, unless they underflow.
        e_V[mask.banned] = 0
        token, total, rest = _invert(e_V, row.uniform)
        if rest > 1e-30:
            shift = top - norm
            rest = _log(rest) + shift + row.default
            return Drawn(token, x_V[token] - norm, shift, _log(total) + shift, rest, favourite)
    if mask.banned is not None:
        x_N = x_V.copy()
        x_N[mask.banned] = -np.inf
    else:
        ids_N = tokens_in(mask, len(x_V))
        x_N = x_V[ids_N]

    e_N, peak = _exponentials(x_N)
    if not peak > -math.inf:
        return Drawn(0, -math.inf, top - norm, -math.inf, -math.inf, favourite)
    kept = peak + _log(e_N.sum()) - norm
    if row.tokens or row.default:
        x_N = _valued(x_N, ids_N, row)
        e_N, peak = _exponentials(x_N)
    index = _invert(e_N, row.uniform)[0] if row.temperature else int(x_N.argmax())
    token = index if ids_N is None else ids_N[index]
    logp = x_V[token] - norm if peak > -math.inf else -math.inf
    x_N[index] = -np.inf
    # The rest gets a scale of its own: it may lie far below the token drawn.
    if row.temperature:
        e_N, peak = _exponentials(x_N)
        rest = peak + _log(e_N.sum())
    else:
        rest = x_N.max()
    return Drawn(token, logp, top - norm, kept, rest - norm, favourite)


def _valued(x_N: Floats, ids_N: NDArray[np.intp] | None, row: Row) -> Floats:
    tokens, values = np.frombuffer(row.tokens, np.int32), np.frombuffer(row.values, np.float32)
    places: NDArray[np.integer] = tokens
    if ids_N is not None:
        places = np.minimum(np.searchsorted(ids_N, tokens), len(ids_N) - 1)
        allowed = ids_N[places] == tokens
        places, values = places[allowed], values[allowed]
    valued_N = x_N + np.float32(row.default)
    valued_N[places] = x_N[places] + values
    return valued_N


def _invert(e_N: Floats, uniform: float) -> tuple[int, float, float]:
    """Pick by the inverse CDF. Return the index, the total, and the total of the others."""
    if len(e_N) <= _BLOCK:
        sums, block = e_N, 1
    elif len(e_N) % _BLOCK:
        sums, block = np.add.reduceat(e_N, np.arange(0, len(e_N), _BLOCK)), _BLOCK
    else:
        sums, block = np.einsum("ij->i", e_N.reshape(-1, _BLOCK)), _BLOCK
    cumulative = sums.cumsum(dtype=np.float64)
    total = cumulative[-1]
    if not total > 0:
        return 0, 0, 0
    index = int(cumulative.searchsorted(uniform * total, "right"))
    # A sum, since a subtraction from the total would cancel.
    others = float(sums[:index].sum() + sums[index + 1 :].sum())
    if block == 1:
        return index, total, others
    within = (uniform * total - (cumulative[index - 1] if index else 0)) / sums[index]
    offset, _, near = _invert(e_N[index * block : (index + 1) * block], min(within, 1 - 1e-12))
    return index * block + offset, total, others + near
