# mypy: disable-error-code="untyped-decorator, no-untyped-call"
"""Min-p, top-k and top-p on a GPU: each row's floor and gain, as `shaping.py` defines them.

One pass keeps the three best allowed logits of each lane of a block, in registers. They hold all
that lie above the best one dropped, so a floor up there is found among them alone. A lower one
takes further passes, each of which settles four of its 32 bits: at most 8 for top-k, 8 for top-p,
and one after each to weigh what stays.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gadserve.sampler import packing
from gadserve.sampler.loading import (
    BLOCK,
    FLOOR,
    GAIN,
    Step,
    View,
    entry_point,
    load_block,
    settings_of,
    view_of,
)

_TOP_K, _TOP_P = tl.constexpr(packing.TOP_K), tl.constexpr(packing.TOP_P)
_MIN_P, _PIVOTS = tl.constexpr(packing.MIN_P), tl.constexpr(16)


class _Best(NamedTuple):
    first: tl.tensor
    second: tl.tensor
    third: tl.tensor
    dropped: tl.tensor
    top: tl.tensor
    total: tl.tensor  # The weight of all allowed tokens, where `top` weighs 1.


@triton.jit
def _key(x: tl.tensor) -> tl.tensor:
    """Number the floats in their order."""
    bits = x.to(tl.int32, bitcast=True)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64)


@triton.jit
def _value(key: tl.tensor) -> tl.tensor:
    bits = key.to(tl.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)


@triton.jit
def _allowed(view: View, block: tl.tensor) -> tl.tensor:
    x, allows = load_block(view, block, True, False)
    return tl.where(allows, x, float("-inf"))


@triton.jit
def _weight(view: View, best: _Best, x: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    return tl.full(x.shape, 1, tl.float32) if COUNT else tl.exp((x - best.top) * view.scale)


@triton.jit
def _survey(view: View) -> _Best:
    first = tl.full((BLOCK,), float("-inf"), tl.float32)
    second, third, dropped, total, block = first, first, first, tl.zeros_like(first), 0
    while block * BLOCK < view.vocabulary:
        x = _allowed(view, block)
        base = tl.maximum(tl.maximum(first, x), -3e38)
        total = total * tl.exp((first - base) * view.scale) + tl.exp((x - base) * view.scale)
        first, x = tl.maximum(first, x), tl.minimum(first, x)
        second, x = tl.maximum(second, x), tl.minimum(second, x)
        third, x = tl.maximum(third, x), tl.minimum(third, x)
        dropped = tl.maximum(dropped, x)
        block += 1
    top = tl.max(first, 0)
    whole = tl.sum(total * tl.exp((first - top) * view.scale), 0)
    return _Best(first, second, third, tl.max(dropped, 0), top, whole)


@triton.jit
def _select(
    view: View, best: _Best, floor: tl.tensor, wanted: tl.tensor, COUNT: tl.constexpr
) -> tl.tensor:
    """Raise the floor as far as leaves the wanted weight, or number, of tokens at or above it."""
    first, second = _weight(view, best, best.first, COUNT), _weight(view, best, best.second, COUNT)
    third = _weight(view, best, best.third, COUNT)
    low, high = _key(floor), _key(best.top)
    while low < high:
        middle = (low + high + 1) >> 1
        pivot = _value(middle)
        above = tl.where(best.first >= pivot, first, 0) + tl.where(best.second >= pivot, second, 0)
        enough = tl.sum(above + tl.where(best.third >= pivot, third, 0), 0) >= wanted
        low, high = tl.where(enough, middle, low), tl.where(enough, high, middle - 1)
    high = _key(best.dropped)
    while low < high:
        gap = (high - low) // _PIVOTS + 1
        keys = tl.minimum(low + gap * tl.arange(0, _PIVOTS), high)
        pivots, sums, block = _value(keys), tl.zeros((_PIVOTS,), tl.float32), 0
        while block * BLOCK < view.vocabulary:
            x = _allowed(view, block)
            weights = _weight(view, best, x, COUNT)
            sums += tl.sum(tl.where(x[None, :] >= pivots[:, None], weights[None, :], 0), 1)
            block += 1
        low = tl.max(tl.where(sums >= wanted, keys, low), 0)
        high = tl.minimum(high, low + gap - 1)
    return _value(low)


@triton.jit
def _tally(view: View, best: _Best, floor: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Return the weight above the floor, and the numbers of tokens above it and at it."""
    weight = tl.sum(tl.where(x > floor, _weight(view, best, x, False), 0), 0)
    above, at = tl.sum((x > floor).to(tl.int32), 0), tl.sum((x == floor).to(tl.int32), 0)
    part = tl.arange(0, 4)
    return tl.where(part == 0, weight, tl.where(part == 1, above, at).to(tl.float32))


@triton.jit
def _weigh(view: View, best: _Best, floor: tl.tensor, most: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the weight at or above the floor: all of it, and that of the `most` best tokens."""
    if floor > best.dropped:
        sums = _tally(view, best, floor, best.first) + _tally(view, best, floor, best.second)
        sums += _tally(view, best, floor, best.third)
    else:
        sums, block = tl.zeros((4,), tl.float32), 0
        while block * BLOCK < view.vocabulary:
            sums += _tally(view, best, floor, _allowed(view, block))
            block += 1
    part = tl.arange(0, 4)
    weight, above = tl.sum(tl.where(part == 0, sums, 0), 0), tl.sum(tl.where(part == 1, sums, 0), 0)
    at, each = tl.sum(tl.where(part == 2, sums, 0), 0), _weight(view, best, floor, False)
    return weight + at * each, weight + tl.where(most > 0, tl.minimum(at, most - above), at) * each


@entry_point
def find_cuts(
    logits: tl.tensor, stride: tl.tensor, step: Step, BLOCKS: tl.constexpr, ALIGNED: tl.constexpr
) -> None:
    view, settings = view_of(logits, stride, step, BLOCKS, ALIGNED), settings_of(step.table)
    top_k, top_p = tl.load(settings + _TOP_K), tl.load(settings + _TOP_P)
    min_p = tl.load(settings + _MIN_P)
    if (view.temperature == 0) | ((top_k == 0) & (top_p >= 1) & (min_p == 0)):
        return
    best = _survey(view)
    if best.top > float("-inf"):
        floor, stays, ranked = best.top + tl.log(min_p) * view.temperature, best.total, best.total
        if top_k > 0:
            floor = _select(view, best, floor, top_k, True)
        if floor > float("-inf"):
            stays, ranked = _weigh(view, best, floor, top_k)
        if top_p < 1:
            floor = _select(view, best, floor, tl.maximum(top_p * ranked, 1.0), False)
            stays, ranked = _weigh(view, best, floor, top_k)
        tl.store(settings + FLOOR, floor)
        tl.store(settings + GAIN, tl.log(best.total / stays) * view.temperature)
