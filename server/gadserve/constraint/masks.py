"""The tokens that may come next: XGrammar's mask, narrowed by the tracker, kept by position."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property
from itertools import takewhile
from operator import eq

import msgspec
import numpy as np
import xgrammar as xgr

from gadserve.constraint.expr import BLANKS, Flag
from gadserve.constraint.markup import Markup
from gadserve.constraint.mask import Mask
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.ruling import Ruling
from gadserve.constraint.spec import Program
from gadserve.constraint.tracker import State, Tracker
from gadserve.constraint.vocabulary import Vocabulary

_TRACKER_OBJECT_BYTES = 500
_DECODED_BYTES_A_BYTE = 8
_MOST_REMEMBERED_BYTES = 64 << 20


class Matcher:
    """XGrammar's matcher for one rollout. It catches up only when a mask is not remembered."""

    def __init__(self, compiled: xgr.CompiledGrammar) -> None:
        self._compiled = compiled
        self._guessed: list[int] = []
        self._settled = 0

    @cached_property
    def _matcher(self) -> xgr.GrammarMatcher:
        return xgr.GrammarMatcher(self._compiled)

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
        self._usable = vocabulary.usable(program.special)
        self._bitmask = np.zeros((1, len(self._usable)), np.int32)
        self._has_rules = any(slot.has_rules for slot in self.slots)
        self._fixed_bytes = _DECODED_BYTES_A_BYTE * len(encoded) + self.compiled.memory_size_bytes
        self._forget()

    def _forget(self) -> None:
        self._tracker = Tracker(self.grammar) if self.grammar else None
        self._masks: dict[State, Mask] = {}
        self._distinct: dict[bytes, Mask] = {}  # By the bits that XGrammar gave, or their own.
        self._rulings: dict[State, Ruling] = {}
        self._closings: dict[State, list[int] | None] = {}
        self._one_text: dict[bytes, bool] = {}
        self._mask_bytes = 0

    def memory(self) -> int:
        tracked = len(self._tracker) * _TRACKER_OBJECT_BYTES if self._tracker else 0
        return self._fixed_bytes + tracked + self._mask_bytes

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
        words = self._bitmask[0].view(np.uint32)
        if not (self._special_prose and state and state.flags & Flag.PROSE):
            words &= self._usable
        if state is None:
            bits = words.tobytes()
            return self._distinct.get(bits) or self._keep(
                bits, Mask.of_words(words, self.vocabulary)
            )
        mask = Mask.of_words(words, self.vocabulary)
        if self._loose and not state.flags & Flag.PROSE:
            mask = self._narrowed(mask, state)
        mask = self._masks[state] = self._distinct.get(mask.key) or self._keep(mask.key, mask)
        return mask

    def is_one_text(self, mask: Mask) -> bool:
        """Whether the allowed tokens all write the same, but for its white space and its length."""
        if mask.few not in self._one_text:
            tokens = mask.tokens(self.vocabulary) if mask.few else []
            texts = [b"".join(self.vocabulary.tokens[token].split()) for token in tokens]
            longest = max(texts, key=len, default=b"")
            self._one_text[mask.few] = bool(texts) and all(map(longest.startswith, texts))
        return self._one_text[mask.few]

    def ruling_key(self, mask: Mask, cursor: Cursor, rules: StringRules) -> tuple[int, ...] | None:
        """Return what the ruled mask depends on beside the position, or None for the whole text."""
        return (
            rules.key(cursor, self._ruling(mask, cursor.state).entered) if self._has_rules else ()
        )

    def ruled(self, mask: Mask, cursor: Cursor, rules: StringRules) -> Mask:
        """Narrow a position's mask by the rules on the string being written or about to be."""
        if not self._has_rules:
            return mask
        ruling = self._ruling(mask, cursor.state)
        before = ruling.memory
        ruled = ruling.mask(cursor, rules)
        self._mask_bytes += ruling.memory - before
        return ruled

    def _ruling(self, mask: Mask, state: State) -> Ruling:
        if state not in self._rulings:
            self._rulings[state] = Ruling(mask, state, self.slots, self.vocabulary)
            self._mask_bytes += self._rulings[state].memory
        return self._rulings[state]

    def _keep(self, key: bytes, mask: Mask) -> Mask:
        self._distinct[key] = mask
        self._mask_bytes += len(key) + mask.memory()
        return mask

    def _narrowed(self, mask: Mask, state: State) -> Mask:
        vocabulary, firsts = self.vocabulary, state.next_bytes()
        stops = list(vocabulary.stops) if state.distance == 0 else []
        if ord(" ") in firsts and any(self.slots[slot].free for slot in state.slots):
            allowed = mask.unpacked(vocabulary)  # Plain text is all right.
            undecided = vocabulary.with_syntax[allowed[vocabulary.with_syntax]].tolist()
            allowed[[*undecided, *vocabulary.stops]] = False
            allowed[_followed(state, undecided, vocabulary.tokens) + stops] = True
            return Mask.of(allowed, vocabulary)
        tokens = np.array(mask.tokens(vocabulary), np.intp)
        in_order = tokens[np.argsort(vocabulary.rank[tokens])].tolist()
        followed = set(_followed(state, in_order, vocabulary.tokens)) - vocabulary.stops
        return Mask.of_tokens([*followed, *stops], vocabulary)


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
