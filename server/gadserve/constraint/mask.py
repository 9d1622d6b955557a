"""A set of tokens: a list if they are few, and otherwise a bit for each."""

from __future__ import annotations

from array import array
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gadserve.constraint.vocabulary import Bools, Vocabulary

FEW = 512
_MEMBER_BYTES = 80


class Mask:
    """Equal sets have equal `key`s."""

    __slots__ = ("allows", "bits", "few", "key", "size")

    def __init__(self, size: int, few: bytes, bits: bytes, allows: Callable[[int], bool]) -> None:
        self.size, self.allows = size, allows
        self.few = few  # int32: the tokens in order, or nothing if they are many.
        self.bits = bits  # As XGrammar packs them, or nothing if the tokens are few.
        self.key = bits or few + b"."  # No bits have this length.

    @classmethod
    def of_tokens(cls, tokens: list[int], vocabulary: Vocabulary) -> Mask:
        """The tokens are distinct."""
        if len(tokens) > FEW:
            allowed = np.zeros(vocabulary.size, np.bool_)
            allowed[tokens] = True
            return cls.of(allowed, vocabulary)
        few = array("i", sorted(tokens)).tobytes()
        return cls(len(tokens), few, b"", frozenset(tokens).__contains__)

    @classmethod
    def of(cls, allowed: Bools, vocabulary: Vocabulary) -> Mask:
        return cls.of_words(np.frombuffer(vocabulary.pack(allowed), np.uint32), vocabulary)

    @classmethod
    def of_words(cls, words: NDArray[np.uint32], vocabulary: Vocabulary) -> Mask:
        if (size := int(np.bitwise_count(words).sum())) <= FEW:
            used = words.nonzero()[0]
            (places,) = np.unpackbits(words[used].view(np.uint8), bitorder="little").nonzero()
            return cls.of_tokens((used[places >> 5] * 32 + (places & 31)).tolist(), vocabulary)
        bits = words.tobytes()
        return cls(size, b"", bits, lambda token: bits[token >> 3] >> (token & 7) & 1 == 1)

    def unpacked(self, vocabulary: Vocabulary) -> Bools:
        if self.bits:
            return vocabulary.unpack(self.bits)
        allowed = np.zeros(vocabulary.size, np.bool_)
        allowed[np.frombuffer(self.few, np.int32)] = True
        return allowed

    def tokens(self, vocabulary: Vocabulary) -> list[int]:
        if self.bits:
            return np.flatnonzero(self.unpacked(vocabulary)).tolist()  # type: ignore[no-any-return]
        return array("i", self.few).tolist()

    def memory(self) -> int:
        return len(self.bits) or self.size * _MEMBER_BYTES
