"""The masks of a grammar that XGrammar knows only loosely, worked out from the tracker."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from gadserve.constraint.expr import BLANKS, Slot
from gadserve.constraint.mask import Mask
from gadserve.constraint.tracker import State
from gadserve.constraint.vocabulary import Bools, Vocabulary

_CLOSING = re.compile(rb'(?:[^"\\]|\\[^u])*+(?:(".*)|\\)?', re.S)
_DIGITS, _LONGEST_NUMBER = b"0123456789", 2  # After a token's first digit.
_RUNS = 1 << 16
_Edge = tuple[int, int]  # The child, or 0 if it has no edges of its own, and its token or -1.


class _Run(NamedTuple):
    """What lies below a node of the trie, as far as some bytes of one alphabet lead."""

    tokens: list[int]
    exits: dict[int, list[_Edge]]  # By a byte that is not of the alphabet.
    is_all: bool  # Nothing else lies below.


class ExactMasks:
    """One serves all the grammars of a vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._run = lru_cache(_RUNS)(self._read_run)
        self._twins: dict[int, list[int]] = defaultdict(list)  # Tokens with the bytes of another.
        self._syntax: list[int] = []  # The tokens that may end a JSON string or escape within it.
        # Of those, the ones that end free text, by what they write from the closing mark on.
        self._tails: dict[bytes, list[int]] = defaultdict(list)
        self._odd: list[int] = []  # And the ones with an escape that XGrammar does not follow.
        self._body: Bools | None = None  # What stays within free text.
        for token, data in enumerate(vocabulary.tokens):
            if data and token not in vocabulary.special and token not in vocabulary.stops:
                self._sort(token, data)
        self._tails_by_second = _by_second_byte(self._tails)

    def mask(
        self, state: State, slots: list[Slot], special: list[int], loose: Callable[[], Mask]
    ) -> Mask:
        """`special` are the special tokens that the grammar names. `loose` asks XGrammar."""
        vocabulary, strings = self._vocabulary, [slots[slot] for slot in state.slots]
        stops = list(vocabulary.stops) if state.distance == 0 else []
        if not (any(each.free for each in strings) and state.step(ord(" "))):
            return Mask.of_tokens(
                self._walk(state) + self._followed(state, special) + stops, vocabulary
            )
        if len(strings) == 1 and not (strings[0].key or special or stops):
            allowed = self._in_free_text(state, loose)
        else:
            allowed = loose().unpacked(vocabulary)  # Plain text is all right.
            undecided = [token for token in self._syntax if allowed[token]]
            allowed[[*undecided, *vocabulary.stops]] = False
            allowed[self._followed(state, undecided) + stops] = True
        return Mask.of(allowed, vocabulary)

    def _sort(self, token: int, data: bytes) -> None:
        if (twin := self._vocabulary.ids[data]) != token:
            self._twins[twin].append(token)
        if b'"' in data or b"\\" in data:
            self._syntax.append(token)
            found = _CLOSING.fullmatch(data)
            if found is None:
                self._odd.append(token)
            elif found[1]:
                self._tails[found[1]].append(token)

    def _in_free_text(self, state: State, loose: Callable[[], Mask]) -> Bools:
        if self._body is None:
            self._body = loose().unpacked(self._vocabulary)
            self._body[self._odd] = False
            for tail, tokens in self._tails.items():
                self._body[tokens] = False
                heads = (self._vocabulary.tokens[token][: -len(tail)] + b'"' for token in tokens)
                tokens[:] = [t for t, head in zip(tokens, heads, strict=True) if state.after(head)]
        allowed, closed = self._body.copy(), state.step(ord('"'))
        closing = self._followed(state, self._odd)
        for byte in (None, *closed.next_bytes()) if closed else ():
            for tail in self._tails_by_second.get(byte, ()):
                closing += self._tails[tail] if state.after(tail) else ()
        allowed[closing] = True
        return allowed

    def _followed(self, state: State, tokens: list[int]) -> list[int]:
        return [token for token in tokens if state.after(self._vocabulary.tokens[token])]

    def _walk(self, start: State) -> list[int]:
        """Go down the vocabulary's trie as far as the tracker follows."""
        tokens, todo = list[int](), [(start, 0)]
        while todo:
            state, node = todo.pop()
            for after, child, token in self._steps(state, node, tokens):
                if token >= 0:
                    tokens.append(token)
                if child:
                    todo.append((after, child))
        return tokens + [twin for each in self._twins.keys() & tokens for twin in self._twins[each]]

    def _steps(self, state: State, node: int, tokens: list[int]) -> list[tuple[State, int, int]]:
        """Return where each byte leads. Runs of blanks or digits go to `tokens` all at once."""
        run = self._run(node, _DIGITS, _LONGEST_NUMBER)
        if state.indent:
            run = self._run(node, BLANKS, state.indent)
        elif not (run.is_all and _takes_any_digits(state)):
            run = self._run(node, b"", 0)
        tokens += run.tokens
        bytes_ = run.exits.keys() & state.next_bytes()
        steps = [(state.edges.get(byte) or state.step(byte), run.exits[byte]) for byte in bytes_]
        return [(after, *edge) for after, edges in steps if after for edge in edges]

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
        first_edges, edge_bytes, children, token_at = self._vocabulary.trie
        own = slice(*first_edges[node : node + 2].tolist())
        found = children[own]
        inner = np.where(first_edges[found] < first_edges[found + 1], found, 0)
        pairs = zip(inner.tolist(), token_at[found].tolist(), strict=True)
        return zip(edge_bytes[own].tolist(), pairs, strict=True)


def _takes_any_digits(state: State) -> bool:
    for _ in range(_LONGEST_NUMBER):
        after = state.step(_DIGITS[0]) if state.is_alike_from(_DIGITS[0], _DIGITS[-1]) else None
        if after is None:
            return False
        state = after
    return True


def _by_second_byte(tails: dict[bytes, list[int]]) -> dict[int | None, list[bytes]]:
    grouped: dict[int | None, list[bytes]] = defaultdict(list)
    for tail in tails:
        grouped[tail[1] if tail[1:] else None].append(tail)
    return grouped


exact_masks = cache(ExactMasks)
