# mypy: disable-error-code="untyped-decorator, no-untyped-call"
"""Each row's seen tokens put in order on the GPU, so that a load can look up its penalties."""

import triton
import triton.language as tl

from gadserve.sampler.loading import BLOCK, SEEN, Step, span

_TILE = tl.constexpr(64)
_NO_TOKEN = tl.constexpr(2**31 - 1)


@triton.jit
def _rank(table: tl.tensor, entry: tl.tensor, end: tl.tensor, ids: tl.tensor) -> tl.tensor:
    """Count the tokens of a list that lie below each of `ids`."""
    below = tl.zeros((ids.shape[0], _TILE), tl.int32)
    while entry < end:
        entries = entry + tl.arange(0, _TILE)
        tokens = tl.load(table + entries, mask=entries < end, other=_NO_TOKEN)
        below += (tokens[None, :] < ids[:, None]).to(tl.int32)
        entry += _TILE
    return tl.sum(below, 1)


@triton.jit
def order_seen(step: Step, BLOCKS: tl.constexpr) -> None:
    """The tokens are distinct, so a token's rank is its place. A row's programs take turns."""
    start, end, first, total = span(step.table, SEEN)
    if tl.program_id(1) == 0:
        sides = tl.arange(0, 2 * BLOCKS)
        edges = start - first + _rank(step.table, start, end, (sides + 1) // 2 * BLOCK)
        tl.store(step.edges + tl.program_id(0) * 2 * BLOCKS + sides, edges)
    entry = start + tl.program_id(1) * _TILE
    while entry < end:
        entries = entry + tl.arange(0, _TILE)
        inside = entries < end
        tokens = tl.load(step.table + entries, mask=inside, other=0)
        pairs = step.ordered + 2 * (start - first + _rank(step.table, start, end, tokens))
        tl.store(pairs, tokens, mask=inside)
        tl.store(pairs + 1, tl.load(step.table + entries + total, mask=inside), mask=inside)
        entry += tl.num_programs(1) * _TILE
