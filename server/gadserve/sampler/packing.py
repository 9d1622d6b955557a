"""A step's rows as one array, so that one copy takes them to the device.

It starts with columns, of a word for each row and one more. A column of lists holds the offset
in bytes at which each row's list starts, and last where they all end. From there on, the values
or counts lie in the same order. A step in which no row is shaped has no column from `PROMPT` on.
"""

import math
import struct
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gadserve.sampler.rows import Row, Shaping

SOURCE, MASK, TEMPERATURE, UNIFORM, DEFAULT, LISTED, PEEK, PROMPT, SEEN, COLUMNS = range(10)
# Each row's settings follow the columns, as floats. The device fills in the floor and the gain.
TOP_K, TOP_P, MIN_P, REPETITION, PRESENCE, FREQUENCY, FLOOR, GAIN, SETTINGS = range(9)
_MOST_TOKENS = 1 << 24  # Up to here a float counts exactly.

Sources = Sequence[int] | NDArray[np.integer]


class Packed(NamedTuple):
    words: NDArray[np.int32]
    peeks: int  # How many tokens, over all rows.
    seen: int  # Likewise.
    shaped: bool
    truncates: bool


def pack(sources: Sources, rows: Sequence[Row]) -> Packed:
    columns = zip(*rows, strict=True)
    masks, temperatures, uniforms, defaults, tokens, values, shapings, *rest = columns
    seen, counts, peeks, prompts = rest
    count, shaped = len(rows), any(shapings)
    column = struct.Struct(f"{count}i4x")
    lists: list[bytes] = []
    start = column.size * COLUMNS + 4 * SETTINGS * count if shaped else column.size * PROMPT

    def place(keys: Sequence[bytes], beside: Sequence[bytes] = ()) -> bytes:
        if not any(keys):
            return bytes(column.size)
        offsets = accumulate(map(len, keys), initial=start + sum(map(len, lists)))
        lists.extend((b"".join(keys), b"".join(beside)))
        return struct.pack(f"{count + 1}i", *offsets)

    # By way of doubles, since `struct` refuses a number that is too large for a float.
    doubles = struct.pack(f"{count}d8x" * 3, *temperatures, *uniforms, *defaults)
    parts = [
        column.pack(*(sources.tolist() if isinstance(sources, np.ndarray) else sources)),
        column.pack(*masks),
        np.frombuffer(doubles).astype(np.float32).tobytes(),
        place(tokens, values),
        peek_column := place(peeks),
    ]
    seen_column, truncates = bytes(4), False
    if shaped:
        settings = [*map(_settings, shapings)]
        truncates = any(map(_truncates, set(settings)))
        parts += [column.pack(*prompts), seen_column := place(seen, counts), b"".join(settings)]
    words = np.frombuffer(b"".join(parts + lists), np.int32)
    return Packed(words, _entries(peek_column), _entries(seen_column), shaped, truncates)


@lru_cache(4096)
def _settings(shaping: Shaping | None) -> bytes:
    top_k, *rest = shaping or Shaping()
    return array("f", (min(max(top_k, 0), _MOST_TOKENS), *rest, -math.inf, 0)).tobytes()


@lru_cache(4096)
def _truncates(settings: bytes) -> bool:
    numbers = array("f", settings)
    return numbers[TOP_K] > 0 or numbers[TOP_P] < 1 or numbers[MIN_P] > 0


def _entries(column: bytes) -> int:
    offsets = memoryview(column).cast("i")
    return (offsets[-1] - offsets[0]) // 4
