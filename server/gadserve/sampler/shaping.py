"""Penalties, min-p, top-k and top-p on a CPU. They come before the draw, so they bend no weight.

Penalties come first. The tail is then cut among the allowed tokens, at the row's temperature:
those below a floor go, and the others gain their mass, so that a cut is no loss.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from gadserve.sampler.cpu import Floats, MaskForm, tokens_in
from gadserve.sampler.rows import Row, Shaping

_SHORT = 512  # A list of this length is sorted sooner than it is split.
_LANES = 2048
_Weigh = Callable[[Floats], Floats]


def shape(logits_V: Floats, row: Row, masks: Mapping[int, MaskForm]) -> tuple[Floats, MaskForm]:
    """Return the row's logits under its own settings, and the tokens that it may still draw."""
    shaping, mask = row.shaping, masks[row.mask]
    if shaping and shaping.penalises:
        logits_V = _penalised(logits_V, row, shaping, masks)
    if shaping and shaping.truncates and row.temperature:
        return _truncated(logits_V, mask, shaping, row.temperature)
    return logits_V, mask


def _penalised(
    logits_V: Floats, row: Row, shaping: Shaping, masks: Mapping[int, MaskForm]
) -> Floats:
    seen_N, counts_N = np.frombuffer(row.seen, np.int32), np.frombuffer(row.counts, np.int32)
    repetition, presence, frequency = np.array(shaping[3:], np.float32)
    penalised_V = logits_V.copy()
    if repetition != 1:
        prompt = [tokens_in(masks[row.prompt], len(logits_V))] if row.prompt >= 0 else []
        ids_N = np.concatenate([seen_N, *prompt])
        x_N = logits_V[ids_N]
        penalised_V[ids_N] = np.where(x_N > 0, x_N / repetition, x_N * repetition)
    penalised_V[seen_N] -= presence * (counts_N > 0) + frequency * counts_N.astype(np.float32)
    return penalised_V


def _truncated(
    logits_V: Floats, mask: MaskForm, shaping: Shaping, temperature: float
) -> tuple[Floats, MaskForm]:
    if mask.banned is None:
        ids_N = tokens_in(mask, len(logits_V))
        x_N, shaped_V = logits_V[ids_N], logits_V.copy()
        shaped_V[ids_N] = -np.inf
    else:
        ids_N, x_N, shaped_V = None, logits_V.copy(), np.full_like(logits_V, -np.inf)
        x_N[mask.banned], shaped_V[mask.banned] = -np.inf, logits_V[mask.banned]
    if not math.isfinite(top := x_N.max(initial=-np.inf)):
        return logits_V, mask
    scale = np.float32(1 / temperature)
    e_N = _weights(x_N, top, scale)
    total = float(e_N.sum())
    stay_S = np.flatnonzero(x_N >= _floor(x_N, top, scale, total, shaping))
    ids_S = stay_S if ids_N is None else ids_N[stay_S]
    shaped_V[ids_S] = x_N[stay_S] + np.float32(math.log(total / e_N[stay_S].sum()) * temperature)
    return shaped_V, MaskForm(allowed=ids_S)


def _weights(x_N: Floats, top: np.float32, scale: np.float32) -> Floats:
    e_N = x_N - top
    e_N *= scale
    np.exp(e_N, out=e_N)
    return e_N


def _floor(
    x_N: Floats, top: np.float32, scale: np.float32, total: float, shaping: Shaping
) -> float:
    """Return the least logit that stays. `total` is the weight of all of them."""
    left_N, weigh = x_N, partial(_weights, top=top, scale=scale)
    if shaping.min_p > 0:
        left_N = left_N[left_N >= top + np.float32(math.log(shaping.min_p)) / scale]
    if 0 < shaping.top_k < len(left_N):
        left_N = _shortlist(left_N, np.ones_like, shaping.top_k)
        left_N = np.partition(left_N, -shaping.top_k)[-shaping.top_k :]
    if shaping.top_p >= 1:
        return float(left_N.min())
    wanted = shaping.top_p * (total if left_N is x_N else float(weigh(left_N).sum()))
    left_N = _shortlist(left_N, weigh, wanted)
    while len(left_N) > _SHORT:  # A quickselect by weight.
        lower_N, upper_N = np.split(np.partition(left_N, half := len(left_N) // 2), [half])
        upper = float(weigh(upper_N).sum())
        left_N, wanted = (upper_N, wanted) if upper >= wanted else (lower_N, wanted - upper)
    return max(_reach(left_N, weigh, wanted), float(left_N.min()))


def _shortlist(x_N: Floats, weigh: _Weigh, wanted: float) -> Floats:
    """Drop logits that the wanted weight does without. Any sample of them bounds the floor from
    below, and the best of each lane bound it closely."""
    if len(x_N) < 2 * _LANES:
        return x_N
    best_L = x_N[: len(x_N) // _LANES * _LANES].reshape(-1, _LANES).max(0)
    return x_N[x_N >= _reach(best_L, weigh, wanted)]


def _reach(x_N: Floats, weigh: _Weigh, wanted: float) -> float:
    """Return the logit at which the weight, from the best down, reaches `wanted`, if any."""
    ranked_N = np.sort(x_N)[::-1]
    place = weigh(ranked_N).cumsum(dtype=np.float64).searchsorted(wanted)
    return float(ranked_N[place]) if place < len(x_N) else -math.inf
