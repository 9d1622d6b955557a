"""The batched step, and the pool of masks that it reads."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from gadserve.sampler import cpu
from gadserve.sampler.rows import WIDTH, Drawn, Row
from gadserve.sampler.shaping import shape, to_device


class Sampler:
    """`fused` picks the Triton kernels, which need a GPU or Triton's interpreter."""

    def __init__(self, capacity: int, vocabulary: int, device: torch.device, fused: bool) -> None:
        self._vocabulary, self._fused = vocabulary, fused
        self._pool_PW = torch.empty(
            (capacity, -(-vocabulary // 32)), dtype=torch.int32, device=device
        )
        self._forms: dict[int, cpu.MaskForm] = {}

    def upload(self, masks: Iterable[tuple[int, bytes]]) -> None:
        """Put masks that the pool lacks into their places."""
        if not (new := dict(masks)):
            return
        rows = np.frombuffer(b"".join(new.values()), np.int32).reshape(len(new), -1)
        device = self._pool_PW.device
        self._pool_PW[to_device(np.array(list(new)), device)] = to_device(rows, device)
        if not self._fused:
            self._forms |= {i: cpu.mask_form(bits, self._vocabulary) for i, bits in new.items()}

    def step(self, logits_BV: Tensor, sources: Sequence[int], rows: Sequence[Row]) -> Tensor:
        """Draw for each row from its source in B. `unpack` reads the result. No host sync."""
        logits_BV = logits_BV[:, : self._vocabulary]
        if any(row.shaping for row in rows):
            logits_BV = shape(logits_BV, sources, rows, self._pool_PW)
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

            return kernel.step(logits_BV, sources, rows, self._pool_PW)
        with np.errstate(all="ignore"):
            drawn = [
                cpu.draw(logits_BV[source].float().numpy(), row, self._forms[row.mask])[:WIDTH]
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
