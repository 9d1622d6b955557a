"""The masks of a grammar that XGrammar knows only loosely, worked out from the tracker."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from gadserve.constraint.expr import Slot
from gadserve.constraint.mask import Mask
from gadserve.constraint.tracker import State
from gadserve.constraint.trie_walker import TrieWalker
from gadserve.constraint.vocabulary import Bools, Vocabulary

_CLOSING = re.compile(rb'(?:[^"\\]|\\[^u])*+(?:(".*)|\\)?', re.S)


class ExactMasks:
    """One serves all the grammars of a vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._walker = TrieWalker(vocabulary.trie)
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
            tokens = self._walker.tokens(state)
            tokens += [twin for each in self._twins.keys() & tokens for twin in self._twins[each]]
            return Mask.of_tokens(tokens + self._followed(state, special) + stops, vocabulary)
        is_any_text = len(strings) == 1 and state.step(ord(" ")) is state
        if is_any_text and not (strings[0].key or stops):
            allowed = self._in_free_text(state, loose)
            allowed[self._followed(state, special)] = True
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
            self._body[[*self._odd, *self._vocabulary.special]] = False
            for tail, tokens in self._tails.items():
                self._body[tokens] = False
                heads = (self._vocabulary.tokens[token][: -len(tail)] + b'"' for token in tokens)
                tokens[:] = [t for t, head in zip(tokens, heads, strict=True) if state.after(head)]
        allowed, closed = self._body.copy(), state.step(ord('"'))
        closing = self._followed(state, self._odd)
        for byte in (None, *closed.next_bytes()) if closed else ():
            for tail in filter(state.after, self._tails_by_second.get(byte, ())):
                closing += self._tails[tail]
        allowed[closing] = True
        return allowed

    def _followed(self, state: State, tokens: list[int]) -> list[int]:
        return [token for token in tokens if state.after(self._vocabulary.tokens[token])]


def _by_second_byte(tails: dict[bytes, list[int]]) -> dict[int | None, list[bytes]]:
    grouped: dict[int | None, list[bytes]] = defaultdict(list)
    for tail in tails:
        grouped[tail[1] if tail[1:] else None].append(tail)
    return grouped


exact_masks = cache(ExactMasks)
