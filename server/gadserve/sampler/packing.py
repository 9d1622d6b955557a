"""A step's rows as one array, so that one copy takes them to the device."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gadserve.sampler.rows import Row

_ALIGNMENT = 16  # Bytes. Triton would compile again for each other offset.


class Packed(NamedTuple):
    words: NDArray[np.int32]
    sizes: list[int]  # Of its parts: integers, floats, listed tokens and their values.


def pack(sources: Sequence[int], rows: Sequence[Row]) -> Packed:
    masks, temperatures, uniforms, defaults, tokens, values, *_ = zip(*rows, strict=True)
    ends = np.array([*accumulate(map(len, tokens), initial=0)]) // 4
    ints = np.column_stack([sources, masks, ends[:-1], ends[1:]]).astype(np.int32)
    floats = np.array([temperatures, uniforms, defaults], np.float32).T
    floats[floats[:, 0] == 0, :2] = 1, -1
    floats[:, 0] = 1 / floats[:, 0]
    parts = [ints.tobytes(), floats.tobytes(), b"".join(tokens), b"".join(values)]
    parts = [part.ljust(-(-(len(part) or 1) // _ALIGNMENT) * _ALIGNMENT, b"\0") for part in parts]
    return Packed(np.frombuffer(b"".join(parts), np.int32), [len(part) // 4 for part in parts])
