"""The batched step."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gadserve.sampler import cpu
from gadserve.sampler.pool import Pool
from gadserve.sampler.rows import WIDTH, Drawn, Row, Upload
from gadserve.sampler.shaping import shape
from gadserve.sampler.transfer import to_device


class Sampler:
    """`fused` picks the Triton kernels, which need a GPU or Triton's interpreter."""

    def __init__(self, capacity: int, vocabulary: int, device: torch.device, fused: bool) -> None:
        self._vocabulary, self._fused = vocabulary, fused
        self._pool = Pool(capacity, vocabulary, device, fused)

    def upload(self, uploads: Sequence[Upload]) -> None:
        self._pool.upload(uploads)

    def step(self, logits_BV: Tensor, sources: Sequence[int], rows: Sequence[Row]) -> Tensor:
        """Draw for each row from its source in B. `unpack` reads the result. No host sync."""
        logits_BV = logits_BV[:, : self._vocabulary]
        if any(row.shaping for row in rows):
            logits_BV = shape(logits_BV, sources, rows, self._pool.bits_PW)
            sources = range(len(rows))
        drawn_N = self._draw(logits_BV, sources, rows).view(-1)
        if not (peeks := b"".join(row.peek for row in rows)):
            return drawn_N
        owners = np.repeat(sources, [len(row.peek) // 4 for row in rows])
        row_P, token_P = to_device(
            np.stack([owners, np.frombuffer(peeks, np.int32)]), drawn_N.device
        )
        return torch.cat([drawn_N, logits_BV[row_P, token_P].float()])

    def _draw(self, logits_BV: Tensor, sources: Sequence[int], rows: Sequence[Row]) -> Tensor:
        if self._fused:
            from gadserve.sampler import kernel

            return kernel.step(logits_BV, sources, rows, self._pool.bits_PW)
        with np.errstate(all="ignore"):
            drawn = [
                cpu.draw(logits_BV[source].float().numpy(), row, self._pool.forms[row.mask])[:WIDTH]
                for source, row in zip(sources, rows, strict=True)
            ]
        return torch.from_numpy(np.array(drawn, np.float32))


def tokens_of(result_N: Tensor, count: int) -> Tensor:
    """Return the tokens of a step's rows, still on the device."""
    return result_N[: count * WIDTH : WIDTH].long()


def unpack(result_N: Tensor, rows: Sequence[Row]) -> list[Drawn]:
    """Read a step's result, once it is on the host."""
    numbers = result_N.numpy()
    peeked = io.BytesIO(numbers[len(rows) * WIDTH :].tobytes())
    drawn = numbers[: len(rows) * WIDTH].reshape(-1, WIDTH).tolist()
    return [
        Drawn._make((*each, peeked.read(len(row.peek))))
        for each, row in zip(drawn, rows, strict=True)
    ]
