"""A step on a GPU: one copy to the device, then the kernels that its rows need."""

import torch
import triton
from torch import Tensor

from gadserve.sampler.cutting import find_cuts
from gadserve.sampler.kernel import SUMS, finish, sum_blocks
from gadserve.sampler.loading import BLOCK, Step
from gadserve.sampler.ordering import order_seen
from gadserve.sampler.packing import Packed
from gadserve.sampler.rows import WIDTH
from gadserve.sampler.transfer import to_device

_ORDERERS = 4  # Programs for a row.


class Kernels:
    """Steps share their scratch, so they must be launched on one stream."""

    def __init__(self, pool_PW: Tensor, vocabulary: int) -> None:
        self._pool_PW = pool_PW
        self._blocks = triton.next_power_of_2(triton.cdiv(vocabulary, BLOCK.value))
        self._reserve(len(pool_PW))

    def _reserve(self, rows: int) -> None:
        self._sums_RSK = self._pool_PW.new_empty(
            (rows, SUMS.value, self._blocks), dtype=torch.float32
        )
        self._edges_RK2 = self._pool_PW.new_empty((rows, self._blocks, 2))

    def step(self, logits_BV: Tensor, rows: int, packed: Packed) -> Tensor:
        if rows > len(self._sums_RSK):
            self._reserve(rows)
        pool_PW, vocabulary, stride = self._pool_PW, logits_BV.shape[1], logits_BV.stride(0)
        table_N = to_device(packed.words, logits_BV.device)
        ordered_N2 = table_N.new_empty((packed.seen, 2)) if packed.seen else table_N
        result_N = table_N.new_empty(rows * WIDTH + packed.peeks, dtype=torch.float32)
        step = Step(table_N, pool_PW, vocabulary, pool_PW.shape[1], ordered_N2, self._edges_RK2)
        # A vocabulary that is no multiple of 16 gets no wide loads, however its rows lie.
        aligned = (vocabulary | stride | logits_BV.data_ptr()) % 16 == 0
        inputs, layout = (logits_BV, stride, step), (self._blocks, aligned)
        # Each kernel must round a penalised logit alike, or the floor's own token might be cut.
        options = {"enable_fp_fusion": not packed.shaped}
        if packed.seen:
            order_seen[rows, _ORDERERS](step, self._blocks)
        if packed.truncates:
            find_cuts[(rows,)](*inputs, *layout, num_warps=16, **options)
        grid, sums_RSK = (rows, -(-vocabulary // BLOCK.value)), self._sums_RSK
        sum_blocks[grid](*inputs, sums_RSK, *layout, packed.shaped, num_warps=8, **options)
        finish[(rows,)](*inputs, sums_RSK, result_N, *layout, packed.shaped, num_warps=8, **options)
        return result_N
