"""Many rows, and their results, as a few strings of bytes.

They are joined, split and sent between processes with no Python for each row.
"""

import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gadserve.sampler.rows import WIDTH, Drawn, Row, Shaping

MOST_TOKENS = 1 << 24  # Up to here a float counts exactly.
_WHOLES = ("mask", "prompt", "listed", "peek", "seen", "shaped")  # Of a list: its bytes.
_REALS = ("temperature", "uniform", "default")
_HEAD = struct.Struct(f"{len(_WHOLES)}i{len(_REALS)}d")
_HEADS = np.dtype([*((name, "i4") for name in _WHOLES), *((name, "f8") for name in _REALS)])
_SHAPING = struct.Struct(f"{len(Shaping._fields)}d")
_ROW_RESULT = 4 * WIDTH  # Bytes.


class Columns(NamedTuple):
    heads: bytes  # The numbers of each row.
    shapings: bytes  # float64, of the rows that have one.
    # The lists of `Row`, one row's after another's.
    tokens: bytes
    values: bytes
    peeks: bytes
    seen: bytes
    counts: bytes

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        if not rows:
            return cls.joined(())
        masks, temperatures, uniforms, defaults, tokens, values, *rest = zip(*rows, strict=True)
        shapings, seen, counts, peeks, prompts = rest
        sizes = map(len, tokens), map(len, peeks), map(len, seen), map(bool, shapings)
        heads = map(_HEAD.pack, masks, prompts, *sizes, temperatures, uniforms, defaults)
        packed = map(_packed, filter(None, shapings))
        return cls._make(map(b"".join, (heads, packed, tokens, values, peeks, seen, counts)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls._make(map(b"".join, zip([b""] * len(cls._fields), *parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.heads) // _HEAD.size

    def numbers(self) -> NDArray[np.void]:
        return np.frombuffer(self.heads, _HEADS)

    def rows(self) -> Iterator[Row]:
        shapings = _SHAPING.iter_unpack(self.shapings)
        tokens, values, peeks, seen, counts = (io.BytesIO(each).read for each in self[2:])
        for mask, prompt, listed, peek, distinct, shaped, *reals in _HEAD.iter_unpack(self.heads):
            shaping = _shaping(next(shapings)) if shaped else None
            steering, penalised = (
                (tokens(listed), values(listed)),
                (seen(distinct), counts(distinct)),
            )
            yield Row._make((mask, *reals, *steering, shaping, *penalised, peeks(peek), prompt))


@lru_cache(4096)
def _packed(shaping: Shaping) -> bytes:
    return _SHAPING.pack(min(max(shaping.top_k, 0), MOST_TOKENS), *shaping[1:])


def _shaping(numbers: tuple[float, ...]) -> Shaping:
    return Shaping(int(numbers[0]), *numbers[1:])


def split_results(results: bytes, parts: Iterable[Columns]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the arguments of `unpack` for each part of the rows that were drawn as one."""
    parts = list(parts)
    numbers = io.BytesIO(results).read
    peeked = io.BytesIO(results[sum(part.size for part in parts) * _ROW_RESULT :]).read
    for part in parts:
        own = numbers(part.size * _ROW_RESULT) + peeked(len(part.peeks))
        yield own, part.numbers()["peek"].tobytes()


def unpack(results: bytes, peeks: bytes) -> list[Drawn]:
    """Read results: float32 numbers for each row, and then the logits that the rows peeked at.

    `peeks` has how many bytes of those are each row's, as int32.
    """
    sizes = memoryview(peeks).cast("i")
    end = len(sizes) * _ROW_RESULT
    numbers = iter(memoryview(results)[:end].cast("f").tolist())
    fields = zip(*[numbers] * WIDTH, map(io.BytesIO(results[end:]).read, sizes), strict=False)
    # `Drawn._make` would run Python for each row.
    return list(map(tuple.__new__, repeat(Drawn), fields))
