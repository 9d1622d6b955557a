# mypy: disable-error-code="untyped-decorator, no-untyped-call"
"""The draw on a GPU: one pass over the logits, and a second look at the drawn and the best block.

`sum_blocks` reduces each block of each row to five numbers. `finish` picks a block by the
inverse CDF, then a token within it. So a row needs one random number, not one a token.
"""

import triton
import triton.language as tl

from gadserve.sampler import packing, rows
from gadserve.sampler.loading import (
    BLOCK,
    Step,
    View,
    entry_point,
    load_block,
    load_tokens,
    real,
    span,
    view_of,
)

_UNIFORM, _DEFAULT = tl.constexpr(packing.UNIFORM), tl.constexpr(packing.DEFAULT)
_LISTED, _PEEK = tl.constexpr(packing.LISTED), tl.constexpr(packing.PEEK)
_WIDTH, _PEEKS = tl.constexpr(rows.WIDTH), tl.constexpr(256)
SUMS = tl.constexpr(5)


@triton.jit
def _load(
    view: View, block: tl.tensor, SHAPED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return a block's logits over the temperature: plain, masked, and masked with values."""
    x, allows = load_block(view, block, SHAPED, SHAPED)
    x = x * view.scale
    allowed = tl.where(allows, x, float("-inf"))
    ids = block * BLOCK + tl.arange(0, BLOCK)
    value = tl.zeros((BLOCK,), tl.float32) + real(view.table, _DEFAULT)
    entry, end, _, total = span(view.table, _LISTED)
    while entry < end:
        token = tl.load(view.table + entry)
        if token // BLOCK == block:
            own = tl.load(view.table + entry + total).to(tl.float32, bitcast=True)
            value = tl.where(ids == token, own, value)
        entry += 1
    return x, allowed, allowed + value


@triton.jit
def _scaled(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the largest entry, and the exponentials relative to it."""
    top = tl.max(x, 0)
    return top, tl.exp(x - tl.where(top > float("-inf"), top, 0.0))


@triton.jit
def _logsumexp(x: tl.tensor) -> tl.tensor:
    top, e = _scaled(x)
    return top + tl.log(tl.sum(e, 0))


@triton.jit
def _pick(x: tl.tensor, uniform: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Pick an index in proportion to exp(x), or the best if `uniform` is negative.

    Also return what is left of `uniform`, for a pick within that entry.
    """
    index = tl.arange(0, SIZE)
    top, e = _scaled(x)
    cumulative = tl.cumsum(e, 0)
    target = uniform * tl.sum(e, 0)
    last = tl.max(tl.where(e > 0, index, 0), 0)
    drawn = tl.min(tl.where((cumulative > target) & (e > 0), index, last), 0)
    before = tl.sum(tl.where(index < drawn, e, 0.0), 0)
    left = tl.maximum(target - before, 0.0) / tl.sum(tl.where(index == drawn, e, 0.0), 0)
    best = tl.min(tl.where(x == top, index, SIZE - 1), 0)
    return tl.where(uniform < 0, best, drawn), tl.where(uniform < 0, uniform, left)


@entry_point
def sum_blocks(
    logits: tl.tensor,
    stride: tl.tensor,
    step: Step,
    sums: tl.tensor,
    BLOCKS: tl.constexpr,
    ALIGNED: tl.constexpr,
    SHAPED: tl.constexpr,
) -> None:
    row, block = tl.program_id(0), tl.program_id(1)
    x, allowed, valued = _load(view_of(logits, stride, step, BLOCKS, ALIGNED), block, SHAPED)
    out = sums + row * SUMS * BLOCKS + block
    tl.store(out, tl.max(x, 0))
    tl.store(out + BLOCKS, _logsumexp(x))
    tl.store(out + 2 * BLOCKS, _logsumexp(allowed))
    tl.store(out + 3 * BLOCKS, _logsumexp(valued))
    tl.store(out + 4 * BLOCKS, tl.max(valued, 0))


@triton.jit
def _peek(view: View, peeked: tl.tensor, SHAPED: tl.constexpr) -> None:
    entry, end, first, _ = span(view.table, _PEEK)
    while entry < end:
        entries = entry + tl.arange(0, _PEEKS)
        ids = tl.load(view.table + entries, mask=entries < end, other=0)
        tl.store(peeked + entries - first, load_tokens(view, ids, SHAPED), mask=entries < end)
        entry += _PEEKS


@entry_point
def finish(
    logits: tl.tensor,
    stride: tl.tensor,
    step: Step,
    sums: tl.tensor,
    result: tl.tensor,
    BLOCKS: tl.constexpr,
    ALIGNED: tl.constexpr,
    SHAPED: tl.constexpr,
) -> None:
    row, blocks = tl.program_id(0), tl.arange(0, BLOCKS)
    view = view_of(logits, stride, step, BLOCKS, ALIGNED)
    uniform = tl.where(view.temperature > 0, real(view.table, _UNIFORM), -1.0)
    mine, used = sums + row * SUMS * BLOCKS + blocks, blocks * BLOCK < view.vocabulary
    best, best_block = tl.max(tl.load(mine, mask=used, other=float("-inf")), 0, return_indices=True)
    tops, _allows = load_block(view, best_block, SHAPED, SHAPED)
    favourite = best_block * BLOCK + tl.argmax(tops, 0)
    norm = _logsumexp(tl.load(mine + BLOCKS, mask=used, other=float("-inf")))
    kept = _logsumexp(tl.load(mine + 2 * BLOCKS, mask=used, other=float("-inf")))
    weights = tl.load(mine + tl.where(uniform < 0, 4, 3) * BLOCKS, mask=used, other=float("-inf"))
    block, left = _pick(weights, uniform, BLOCKS)
    x, _, valued = _load(view, block, SHAPED)
    index, _ = _pick(valued, left, BLOCK)

    # The rest is summed afresh: a subtraction would cancel.
    chosen = tl.arange(0, BLOCK) == index
    near, far = (
        tl.where(chosen, float("-inf"), valued),
        tl.where(blocks == block, float("-inf"), weights),
    )
    others = tl.where(blocks == block, _logsumexp(near), far)
    rest = tl.where(uniform < 0, tl.maximum(tl.max(near, 0), tl.max(far, 0)), _logsumexp(others))
    logit = tl.max(tl.where(chosen & (valued > float("-inf")), x, float("-inf")), 0)
    out = result + row * _WIDTH
    tl.store(out, tl.where(logit > float("-inf"), block * BLOCK + index, 0).to(tl.float32))
    tl.store(out + 1, logit - norm)
    tl.store(out + 2, best - norm)
    tl.store(out + 3, kept - norm)
    tl.store(out + 4, rest - norm)
    tl.store(out + 5, favourite.to(tl.float32))
    _peek(view, result + tl.num_programs(0) * _WIDTH, SHAPED)
