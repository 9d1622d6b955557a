"""The tokens that may come next: XGrammar's mask, narrowed by the tracker, kept by position."""

from __future__ import annotations

from bisect import bisect_left
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import msgspec
import numpy as np
import xgrammar as xgr

from gadserve.constraint.expr import BLANKS, Flag
from gadserve.constraint.markup import Markup
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.spec import Program
from gadserve.constraint.tracker import State, Tracker
from gadserve.constraint.vocabulary import Bools, Vocabulary

_FEW = 512
_TRACKER_OBJECT_BYTES = 500
_DECODED_BYTES_A_BYTE = 8
_MOST_REMEMBERED_BYTES = 64 << 20


class Mask(NamedTuple):
    bits: bytes  # One a token, as XGrammar packs them.
    size: int
    few: bytes = b""  # int32: the allowed tokens, if they are few.

    def allows(self, token: int) -> bool:
        return bool(self.bits[token >> 3] >> (token & 7) & 1)


class Matcher:
    """XGrammar's matcher for one rollout. It catches up only when a mask is not remembered."""

    def __init__(self, compiled: xgr.CompiledGrammar) -> None:
        self._matcher = xgr.GrammarMatcher(compiled)
        self._guessed: list[int] = []
        self._settled = 0

    def seek(self, settled: list[int], guessed: list[int]) -> xgr.GrammarMatcher:
        """`settled` only ever grows; `guessed` tokens may be taken back."""
        wanted = settled[self._settled :] + guessed
        same = sum(takewhile(bool, map(eq, self._guessed, wanted)))
        if taken_back := len(self._guessed) - same:
            self._matcher.rollback(taken_back)
        if not all(map(self._matcher.accept_token, wanted[same:])):
            raise ValueError("XGrammar refuses a token that its mask allowed")
        self._settled, self._guessed = len(settled), list(guessed)
        return self._matcher


class Masker:
    """One compiled constraint, shared by all its rollouts."""

    def __init__(self, encoded: bytes, vocabulary: Vocabulary) -> None:
        program = msgspec.msgpack.decode(encoded, type=Program)
        self.vocabulary, self.grammar, self._loose = vocabulary, program.grammar, program.loose
        self.slots = program.grammar.slots if program.grammar else []
        self.compiled = vocabulary.compile(program.ebnf)
        self._markup, self._special_prose = (
            Markup(vocabulary, program.special),
            program.special_prose,
        )
        self._banned = list(vocabulary.special.difference(program.special))
        self._bitmask = np.zeros((1, -(-vocabulary.size // 32)), np.int32)
        self._fixed_bytes = _DECODED_BYTES_A_BYTE * len(encoded) + self.compiled.memory_size_bytes
        self._forget()

    def _forget(self) -> None:
        self._tracker = Tracker(self.grammar) if self.grammar else None
        self._masks: dict[State, Mask] = {}
        self._distinct: dict[bytes, Mask] = {}
        self._quoted: dict[State, tuple[list[int], list[int]]] = {}
        self._closings: dict[State, list[int] | None] = {}
        self._one_text: dict[bytes, bool] = {}

    def memory(self) -> int:
        tracked = len(self._tracker) * _TRACKER_OBJECT_BYTES if self._tracker else 0
        return self._fixed_bytes + tracked + len(self._distinct) * self._bitmask.nbytes

    def start(self) -> Cursor | None:
        if self.memory() > self._fixed_bytes + _MOST_REMEMBERED_BYTES:
            self._forget()
        return Cursor.at(self._tracker.start) if self._tracker else None

    def accepts(self, text: bytes) -> bool:
        """Whether the grammar takes the whole text."""
        matcher = xgr.GrammarMatcher(self.compiled)
        if not (matcher.accept_string(text) and matcher.is_completed()):
            return False
        state = self._tracker.start.after(text) if self._tracker else None
        return not self._loose or (state is not None and state.distance == 0)

    def closing(self, state: State) -> list[int] | None:
        if state not in self._closings:
            self._closings[state] = self._markup.spell(state.closing())
        return self._closings[state]

    def mask(
        self, state: State | None, matcher: Matcher, settled: list[int], guessed: list[int]
    ) -> Mask:
        if state is not None and (known := self._masks.get(state)):
            return known
        matcher.seek(settled, guessed).fill_next_token_bitmask(self._bitmask)
        allowed = self.vocabulary.unpack(self._bitmask.tobytes())
        if not (self._special_prose and state and state.flags & Flag.PROSE):
            allowed[self._banned] = False
        if state is None:
            return self.of(allowed)
        if self._loose and not state.flags & Flag.PROSE:
            self._narrow(allowed, state)
        mask = self.of(allowed)
        mask = self._masks[state] = self._distinct.setdefault(mask.bits, mask)
        return mask

    def of(self, allowed: Bools) -> Mask:
        size = int(np.count_nonzero(allowed))
        few = np.flatnonzero(allowed).astype(np.int32).tobytes() if size <= _FEW else b""
        return Mask(self.vocabulary.pack(allowed), size, few)

    def is_one_text(self, mask: Mask) -> bool:
        """Whether the allowed tokens all write the same, but for its white space and its length."""
        if mask.few not in self._one_text:
            tokens = np.frombuffer(mask.few, np.int32).tolist()
            texts = [b"".join(self.vocabulary.tokens[token].split()) for token in tokens]
            longest = max(texts, key=len, default=b"")
            self._one_text[mask.few] = bool(texts) and all(map(longest.startswith, texts))
        return self._one_text[mask.few]

    def ruled(self, mask: Mask, cursor: Cursor, rules: StringRules) -> Mask:
        """Narrow a position's mask by the rules on the string being written or about to be."""
        quoted, entering = self._quoted_tokens(mask, cursor.state)
        vocabulary, tokens = self.vocabulary, self.vocabulary.tokens
        if not rules.binding(cursor):
            if not (refused := [t for t in entering if not rules.allows(cursor, tokens[t])]):
                return mask
            allowed = vocabulary.unpack(mask.bits)
            allowed[refused] = False
            return self.of(allowed)
        going_on = rules.continuations(cursor, vocabulary)
        allowed = vocabulary.unpack(mask.bits) & going_on & ~vocabulary.has_quote
        # Most of the other tokens fail at once, or with the string's end, which is judged once.
        closes, leads = rules.allows(cursor, b'"'), vocabulary.before_quote
        for token in quoted:
            data, lead = tokens[token], leads[token]
            if closes if data.startswith(b'"') else lead is None or going_on[lead]:
                allowed[token] = rules.allows(cursor, data)
        return self.of(allowed)

    def _narrow(self, allowed: Bools, state: State) -> None:
        vocabulary, firsts = self.vocabulary, np.zeros(256, np.bool_)
        firsts[list(state.next_bytes())] = True
        if firsts[ord(" ")] and any(self.slots[slot].free for slot in state.slots):
            undecided = np.flatnonzero(allowed & vocabulary.has_syntax)  # Plain text is all right.
        else:
            undecided = np.flatnonzero(allowed)
        allowed[undecided] = False
        undecided = undecided[firsts[vocabulary.first_byte[undecided]]]
        in_order = undecided[np.argsort(vocabulary.rank[undecided])].tolist()
        allowed[_followed(state, in_order, vocabulary.tokens)] = True
        allowed[list(vocabulary.stops)] = state.distance == 0

    def _quoted_tokens(self, mask: Mask, state: State) -> tuple[list[int], list[int]]:
        """Return the allowed tokens with a quotation mark, and those that write a ruled string."""
        if state not in self._quoted:
            vocabulary = self.vocabulary
            quoted = np.flatnonzero(vocabulary.unpack(mask.bits) & vocabulary.has_quote).tolist()
            entering = [t for t in quoted if self._enters(state, vocabulary.tokens[t])]
            self._quoted[state] = (quoted, entering)
        return self._quoted[state]

    def _enters(self, state: State, data: bytes) -> bool:
        left = not state.slots
        for byte in data[:-1]:
            state = state.step(byte) or state
            left |= not state.slots
            slots = [self.slots[slot] for slot in state.slots]
            if left and any(s.sites or s.min_length or s.max_length is not None for s in slots):
                return True
        return False


def _followed(start: State, in_order: list[int], texts: list[bytes]) -> list[int]:
    """Return the tokens that the tracker can follow. A refused prefix skips all that share it."""
    followed, index = [], 0
    while index < len(in_order):
        state, data, blanks = start, texts[in_order[index]], 0
        for size, byte in enumerate(data, 1):
            if state.indent and byte in BLANKS:  # Counted here, which saves a state for each.
                blanks += 1
                following = state if blanks <= state.indent else None
            else:
                following, blanks = state.step(byte), 0
            if following is None:
                past = data[:size] + b"\xff\xff"
                index = bisect_left(in_order, past, index + 1, key=texts.__getitem__)
                break
            state = following
        else:
            followed.append(in_order[index])
            index += 1
    return followed
