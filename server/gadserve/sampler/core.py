"""The batched step."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from gadserve.sampler import cpu
from gadserve.sampler.columns import Columns
from gadserve.sampler.packing import Sources, pack
from gadserve.sampler.pool import Pool
from gadserve.sampler.rows import WIDTH, Row, Shaping, Upload
from gadserve.sampler.shaping import shape


class Sampler:
    """`fused` picks the Triton kernels, which need a GPU or Triton's interpreter.

    `capacity` is the number of masks in the pool, and of the rows that there is scratch for.
    """

    def __init__(self, capacity: int, vocabulary: int, device: torch.device, fused: bool) -> None:
        self._vocabulary, self._kernels = vocabulary, None
        self._pool = Pool(capacity, vocabulary, device, fused)
        if fused:
            from gadserve.sampler.launching import Kernels

            self._kernels = Kernels(self._pool.bits_PW, vocabulary)

    def upload(self, uploads: Sequence[Upload]) -> None:
        self._pool.upload(uploads)

    def step(self, logits_BV: Tensor, sources: Sources, rows: Columns) -> Tensor:
        """Draw for each row from its source in B. `unpack` reads the result. No host sync."""
        logits_BV = logits_BV[:, : self._vocabulary]
        if self._kernels:
            return self._kernels.step(logits_BV, rows.size, pack(sources, rows))
        drawn, peeked, forms = [], [], self._pool.forms
        with np.errstate(all="ignore"):
            for source, row in zip(sources, rows.rows(), strict=True):
                logits_V, mask = shape(logits_BV[source].float().numpy(), row, forms)
                drawn.append(cpu.draw(logits_V, row, mask)[:WIDTH])
                if row.peek:
                    peeked.append(logits_V[np.frombuffer(row.peek, np.int32)])
        return torch.from_numpy(np.concatenate([np.array(drawn, np.float32).ravel(), *peeked]))

    def warm_up(self, dtypes: Iterable[torch.dtype]) -> None:
        """Compile and load each kernel that a step may launch. Call it before any upload."""
        if not self._kernels:
            return
        bits_PW, token = self._pool.bits_PW, bytes(4)
        self.upload([Upload(0, bits=bytes(4 * bits_PW.shape[1]))])
        self.upload([Upload(0, tokens=token)])
        shaped = Row(0, 1, 0, shaping=Shaping(top_k=1, presence=1), seen=token, counts=token)
        for dtype in dtypes:
            logits_1V = bits_PW.new_zeros((1, self._vocabulary), dtype=dtype)
            for row in (Row(0, 1, 0), shaped):
                self.step(logits_1V, [0], Columns.of([row]))


def tokens_of(result_N: Tensor, count: int) -> Tensor:
    """Return the tokens of a step's rows, still on the device."""
    return result_N[: count * WIDTH : WIDTH].long()
