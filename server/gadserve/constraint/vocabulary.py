"""The model's tokens as bytes, with the look-ups that masks and closings need."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cached_property, partial

import msgspec
import numpy as np
import xgrammar as xgr
from numpy.typing import NDArray

from gadserve.index.matching import Trie

Bools = NDArray[np.bool_]
Ints = NDArray[np.integer]
_LONGEST_SPELLING = 24
_RULE_CACHE_BYTES = 16 << 20
_MOST_THREADS = 8  # As many as vLLM compiles with.
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..(?:\\(?:u.{0,4})?)?|\\u.{0,4}|\\.?", re.S)
# A sentence's end, a new word, the rest of a word, a number, white space, and a string's end.
_KINDS = re.compile(rb'(.*[.?!]$)|( [A-Za-z])|([A-Za-z\x80-\xff])|( ?\d)|(\s+$)|(.*")')
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def count_characters(raw: bytes) -> int:
    """Count the characters that the body of a JSON string starts, whole or not."""
    return len(
        (_ESCAPE.sub(b"x", raw) if b"\\" in raw else raw).translate(None, _CONTINUATION_BYTES)
    )


def compile_threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


class Vocabulary:
    def __init__(self, info: xgr.TokenizerInfo, special: Iterable[int] = ()) -> None:
        self.info = info
        compiler = partial(xgr.GrammarCompiler, info, cache_limit_bytes=_RULE_CACHE_BYTES)
        self._compiler = compiler(max_threads=1)
        self._parallel_compiler = compiler(max_threads=compile_threads())
        self.tokens: list[bytes] = info.decoded_vocab
        self.size: int = info.vocab_size
        self.stops = frozenset(info.stop_token_ids)
        # XGrammar takes most special tokens for text, but a model's template markup is not text.
        self.special = frozenset(token for token in special if token < self.size) - self.stops
        unusable = self.special | self.stops
        self.ids = {data: i for i, data in enumerate(self.tokens) if data and i not in unusable}

    @classmethod
    def of_bytes(cls) -> Vocabulary:
        """One token a byte: enough to test texts when there is no model."""
        tokens = [bytes([byte]) for byte in range(256)] + [b"<end>"]
        return cls(xgr.TokenizerInfo(tokens, stop_token_ids=[256]))

    @classmethod
    def deserialised(cls, line: bytes) -> Vocabulary:
        info, special = msgspec.json.decode(line)
        return cls(xgr.TokenizerInfo.deserialize_json(info), special)

    def serialised(self) -> bytes:
        """Return one line, for another process."""
        return msgspec.json.encode((self.info.serialize_json(), self.special)) + b"\n"

    def compile(self, ebnf: str, in_parallel: bool = False) -> xgr.CompiledGrammar:
        return (self._parallel_compiler if in_parallel else self._compiler).compile_grammar(ebnf)

    def warm(self) -> None:
        """Build the tables now, so that no request waits for them."""
        for name, attribute in vars(Vocabulary).items():
            if isinstance(attribute, cached_property):
                getattr(self, name)

    def text(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.tokens[token] for token in tokens if token not in self.stops)

    def is_text(self, token: int) -> bool:
        return self.ids.get(self.tokens[token]) == token

    def special_in(self, text: str) -> list[int]:
        """Return the special tokens that a text spells."""
        data = text.encode()
        return sorted(t for t in self.special if self.tokens[t] and self.tokens[t] in data)

    def longest(self, data: bytes) -> int | None:
        """Return the longest token that `data` starts with."""
        for size in range(min(len(data), _LONGEST_SPELLING), 0, -1):
            if (token := self.ids.get(data[:size])) is not None:
                return token
        return None

    def spell(self, data: bytes) -> list[int] | None:
        """Return the fewest tokens that write `data`."""
        best = {len(data): (0, 0)}  # From an offset: the tokens needed, and where the first ends.
        for start in reversed(range(len(data))):
            ends = range(start + 1, min(start + _LONGEST_SPELLING, len(data)) + 1)
            ways = [(best[e][0] + 1, -e) for e in ends if e in best and data[start:e] in self.ids]
            if ways:
                count, negated_end = min(ways)
                best[start] = (count, -negated_end)
        tokens, start = [], 0
        while start < len(data) and start in best:
            tokens.append(self.ids[data[start : best[start][1]]])
            start = best[start][1]
        return tokens if start == len(data) else None

    def encode(self, data: bytes) -> list[int]:
        """Return tokens for a text that the server wrote. Without byte tokens there may be none."""
        return self.spell(data) or []

    def unpack(self, bits: bytes) -> Bools:
        packed = np.frombuffer(bits, np.uint8)
        return np.unpackbits(packed, count=self.size, bitorder="little").view(np.bool_)

    def pack(self, allowed: Bools) -> bytes:
        return (
            np.packbits(allowed, bitorder="little").tobytes().ljust(-(-self.size // 32) * 4, b"\0")
        )

    def usable(self, named: Iterable[int]) -> NDArray[np.uint32]:
        """Return the bits of all but the special tokens that a grammar has not `named`."""
        allowed = np.ones(self.size, np.bool_)
        allowed[list(self.special.difference(named))] = False
        return np.frombuffer(self.pack(allowed), np.uint32)

    @cached_property
    def first_byte(self) -> Ints:
        return np.array([data[0] if data else 0 for data in self.tokens], np.uint8)

    @cached_property
    def kinds(self) -> bytes:
        """For each token, the number of the group of `_KINDS` that it matches, or 0."""
        matches = (_KINDS.match(data) for data in self.tokens)
        return bytes([(match and match.lastindex) or 0 for match in matches])

    @cached_property
    def quoted(self) -> frozenset[int]:
        """The tokens with a quotation mark."""
        return frozenset(token for token, data in enumerate(self.tokens) if b'"' in data)

    @cached_property
    def before_quote(self) -> dict[int, int | None]:
        """For each token with a quotation mark, the longest token that leads up to the first."""
        return {token: self.longest(self.tokens[token].partition(b'"')[0]) for token in self.quoted}

    @cached_property
    def characters(self) -> Ints:
        """How many characters each token adds to a JSON string."""
        return np.array([count_characters(data) for data in self.tokens], np.int16)

    @cached_property
    def trie(self) -> Trie:
        edges: dict[int, int] = {}
        token_at = [-1]
        for data, token in self.ids.items():
            if 0xFF not in data:
                node = 0
                for byte in data:
                    node = edges.setdefault(node * 256 + byte, len(token_at))
                    if node == len(token_at):
                        token_at.append(-1)
                token_at[node] = token
        keys, children = np.array(list(edges)), np.array(list(edges.values()), np.int32)
        order = np.argsort(keys)
        firsts = keys[order].searchsorted(np.arange(len(token_at) + 1) * 256).astype(np.int32)
        edge_bytes = (keys[order] % 256).astype(np.uint8)
        return Trie(firsts, edge_bytes, children[order], np.array(token_at, np.int32))
