# mypy: disable-error-code="untyped-decorator, no-untyped-call"
"""The draw on a GPU: one pass over the logits, and a second look at the drawn and the best block.

`_sum_blocks` reduces each block of each row to five numbers. `_finish` picks a block by the
inverse CDF, then a token within it. So a row needs one random number, not one a token.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from gadserve.sampler.packing import pack
from gadserve.sampler.rows import WIDTH, Row
from gadserve.sampler.transfer import to_device

BLOCK = 4096


@triton.jit
def _load(
    logits: tl.tensor,
    stride: tl.tensor,
    pool: tl.tensor,
    words: tl.tensor,
    ints: tl.tensor,
    floats: tl.tensor,
    tokens: tl.tensor,
    values: tl.tensor,
    row: tl.tensor,
    block: tl.tensor,
    vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return a block's logits over the temperature: plain, masked, and masked with values."""
    source, mask = tl.load(ints + row * 4).to(tl.int64), tl.load(ints + row * 4 + 1).to(tl.int64)
    ids = block * BLOCK + tl.arange(0, BLOCK)
    inside = ids < vocabulary
    x = tl.load(logits + source * stride + ids, mask=inside, other=float("-inf")).to(tl.float32)
    x = x * tl.load(floats + row * 3)
    bits = tl.load(pool + mask * words + ids // 32, mask=inside, other=0)
    allowed = tl.where((bits >> (ids % 32)) & 1 != 0, x, float("-inf"))
    value = tl.zeros((BLOCK,), tl.float32) + tl.load(floats + row * 3 + 2)
    entry, end = tl.load(ints + row * 4 + 2), tl.load(ints + row * 4 + 3)
    while entry < end:
        token = tl.load(tokens + entry)
        if token // BLOCK == block:
            value = tl.where(ids == token, tl.load(values + entry), value)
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


@triton.jit
def _sum_blocks(
    logits: tl.tensor,
    stride: tl.tensor,
    pool: tl.tensor,
    words: tl.tensor,
    ints: tl.tensor,
    floats: tl.tensor,
    tokens: tl.tensor,
    values: tl.tensor,
    sums: tl.tensor,
    vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    row, block = tl.program_id(0), tl.program_id(1)
    x, allowed, valued = _load(
        logits, stride, pool, words, ints, floats, tokens, values, row, block, vocabulary, BLOCK
    )
    out = sums + row * 5 * BLOCKS + block
    tl.store(out, tl.max(x, 0))
    tl.store(out + BLOCKS, _logsumexp(x))
    tl.store(out + 2 * BLOCKS, _logsumexp(allowed))
    tl.store(out + 3 * BLOCKS, _logsumexp(valued))
    tl.store(out + 4 * BLOCKS, tl.max(valued, 0))


@triton.jit
def _finish(
    logits: tl.tensor,
    stride: tl.tensor,
    pool: tl.tensor,
    words: tl.tensor,
    ints: tl.tensor,
    floats: tl.tensor,
    tokens: tl.tensor,
    values: tl.tensor,
    sums: tl.tensor,
    drawn: tl.tensor,
    vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    row, blocks = tl.program_id(0), tl.arange(0, BLOCKS)
    uniform = tl.load(floats + row * 3 + 1)
    mine, used = sums + row * 5 * BLOCKS + blocks, blocks * BLOCK < vocabulary
    best, best_block = tl.max(tl.load(mine, mask=used, other=float("-inf")), 0, return_indices=True)
    ids = best_block * BLOCK + tl.arange(0, BLOCK)
    own = logits + tl.load(ints + row * 4).to(tl.int64) * stride + ids
    tops = tl.load(own, mask=ids < vocabulary, other=float("-inf")).to(tl.float32)
    favourite = best_block * BLOCK + tl.argmax(tops, 0)
    norm = _logsumexp(tl.load(mine + BLOCKS, mask=used, other=float("-inf")))
    kept = _logsumexp(tl.load(mine + 2 * BLOCKS, mask=used, other=float("-inf")))
    weights = tl.load(mine + tl.where(uniform < 0, 4, 3) * BLOCKS, mask=used, other=float("-inf"))
    block, left = _pick(weights, uniform, BLOCKS)
    x, _, valued = _load(
        logits, stride, pool, words, ints, floats, tokens, values, row, block, vocabulary, BLOCK
    )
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
    out = drawn + row * 6
    tl.store(out, tl.where(logit > float("-inf"), block * BLOCK + index, 0).to(tl.float32))
    tl.store(out + 1, logit - norm)
    tl.store(out + 2, best - norm)
    tl.store(out + 3, kept - norm)
    tl.store(out + 4, rest - norm)
    tl.store(out + 5, favourite.to(tl.float32))


def step(logits_BV: Tensor, sources: Sequence[int], rows: Sequence[Row], pool_PW: Tensor) -> Tensor:
    count, vocabulary = len(rows), logits_BV.shape[1]
    words, sizes = pack(sources, rows)
    ints_R4, floats_R3, tokens_N, values_N = to_device(words, logits_BV.device).split(sizes)
    inputs = [logits_BV, logits_BV.stride(0), pool_PW, pool_PW.stride(0), ints_R4]
    inputs += [floats_R3.view(torch.float32), tokens_N, values_N.view(torch.float32)]
    blocks = triton.cdiv(vocabulary, BLOCK)
    padded = triton.next_power_of_2(blocks)
    sums = logits_BV.new_empty((count, 5, padded), dtype=torch.float32)
    drawn = logits_BV.new_empty((count, WIDTH), dtype=torch.float32)
    _sum_blocks[count, blocks](*inputs, sums, vocabulary, BLOCK, padded, num_warps=8)
    _finish[(count,)](*inputs, sums, drawn, vocabulary, BLOCK, padded, num_warps=8)
    return drawn
