"""Find the tokens that the tracker can follow, by going down the vocabulary's trie."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gadserve.constraint.expr import BLANKS
from gadserve.constraint.tracker import State
from gadserve.index.matching import Trie

_DIGITS, _LONGEST_NUMBER = b"0123456789", 2  # After a token's first digit.
_FEW_NODES = 1000
_RUNS = 16 * _FEW_NODES
_Edge = tuple[int, int]  # The child, or 0 if it has no edges of its own, and its token or -1.


class _Run(NamedTuple):
    """What lies below a node, as far as some bytes of one alphabet lead."""

    tokens: list[int]
    exits: dict[int, list[_Edge]]  # By a byte that is not of the alphabet.
    is_all: bool  # Nothing else lies below.


class TrieWalker:
    def __init__(self, trie: Trie) -> None:
        self._trie, self._run = trie, lru_cache(_RUNS)(self._read_run)

    def tokens(self, start: State) -> list[int]:
        """A few nodes are quickest taken one at a time, and many a level at a time."""
        tokens, todo = list[int](), [(start, 0)]
        for _ in range(_FEW_NODES):
            if not todo:
                return tokens
            state, node = todo.pop()
            run = self._run_at(state, node)
            tokens += run.tokens
            for byte in _common(run.exits, state.next_bytes()):
                if after := state.edges.get(byte) or state.step(byte):
                    for child, token in run.exits[byte]:
                        if token >= 0:
                            tokens.append(token)
                        if child:
                            todo.append((after, child))
        return self._by_level(start)

    def _by_level(self, start: State) -> list[int]:
        first_edges, edge_bytes, children, token_at = self._trie
        numbers, found = {start: 0}, []
        nodes = at = np.zeros(1, np.int64)  # `at` has the number of each node's position.
        while len(nodes):
            counts, states = first_edges[nodes + 1] - first_edges[nodes], list(numbers)
            edges = np.arange(counts.sum()) + (first_edges[nodes + 1] - counts.cumsum()).repeat(
                counts
            )
            steps, which = np.unique(
                at.repeat(counts) * 256 + edge_bytes[edges], return_inverse=True
            )
            afters = (states[step >> 8].step(step & 255) for step in steps.tolist())
            known = [numbers.setdefault(after, len(numbers)) if after else -1 for after in afters]
            at = np.array(known, np.int64)[which]
            nodes, at = children[edges[at >= 0]].astype(np.int64), at[at >= 0]
            found += token_at[nodes].tolist()
        return [token for token in found if token >= 0]

    def _run_at(self, state: State, node: int) -> _Run:
        """Runs of blanks or digits are taken at once, which saves a position for each byte."""
        if state.indent:
            return self._run(node, BLANKS, state.indent)
        digits = self._run(node, _DIGITS, _LONGEST_NUMBER)
        return digits if digits.is_all and _takes_any_digits(state) else self._run(node, b"", 0)

    def _read_run(self, node: int, alphabet: bytes, most: int) -> _Run:
        tokens, exits, nodes, is_all = list[int](), defaultdict(list), [node], True
        for size in range(most + 1):
            nodes, edges = [], [pair for each in nodes for pair in self._edges(each)]
            for byte, (child, token) in edges:
                if byte not in alphabet:
                    exits[byte].append((child, token))
                elif size < most:
                    tokens += [token] if token >= 0 else []
                    nodes += [child] if child else []
                is_all &= byte in alphabet and size < most
        return _Run(tokens, dict(exits), is_all)

    def _edges(self, node: int) -> Iterator[tuple[int, _Edge]]:
        first_edges, edge_bytes, children, token_at = self._trie
        own = slice(*first_edges[node : node + 2].tolist())
        found = children[own]
        inner = np.where(first_edges[found] < first_edges[found + 1], found, 0)
        pairs = zip(inner.tolist(), token_at[found].tolist(), strict=True)
        return zip(edge_bytes[own].tolist(), pairs, strict=True)


def _common(exits: dict[int, list[_Edge]], allowed: frozenset[int]) -> Iterable[int]:
    """Go through the smaller of the two."""
    return allowed.intersection(exits) if len(exits) < len(allowed) else exits.keys() & allowed


def _takes_any_digits(state: State) -> bool:
    for _ in range(_LONGEST_NUMBER):
        after = state.step(_DIGITS[0]) if state.is_alike_from(_DIGITS[0], _DIGITS[-1]) else None
        if after is None:
            return False
        state = after
    return True
