"""The tokens that may come next: XGrammar's mask, narrowed by the tracker, kept by position."""

from __future__ import annotations

from array import array
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from operator import eq

import msgspec
import numpy as np
import xgrammar as xgr
from numpy.typing import NDArray

from gadserve.constraint.exact_masks import exact_masks
from gadserve.constraint.expr import Flag
from gadserve.constraint.markup import Markup
from gadserve.constraint.mask import Mask
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.ruling import Ruling
from gadserve.constraint.spec import Program
from gadserve.constraint.stand_ins import StandIns
from gadserve.constraint.tracker import State, Tracker
from gadserve.constraint.vocabulary import Vocabulary

_TRACKER_OBJECT_BYTES = 500
_DECODED_BYTES_A_BYTE = 8
_MOST_REMEMBERED_BYTES = 64 << 20


class Matcher:
    """XGrammar's matcher for one rollout. It catches up only when a mask is not remembered.

    Of a text's tokens, `settled` only ever grows, and `guessed` ones may be taken back.
    """

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._taken: list[int] = []
        self._settled = 0  # So many of them will never be taken back.
        self._is_filled = False

    @cached_property
    def _matcher(self) -> xgr.GrammarMatcher:
        return xgr.GrammarMatcher(self._masker.compiled)

    @cached_property
    def _bitmask(self) -> NDArray[np.int32]:
        stand_ins = self._masker.stand_ins
        size = stand_ins.size if stand_ins else self._masker.vocabulary.size
        return np.zeros((1, -(-size // 32)), np.int32)

    def follows(self, settled: list[int], guessed: list[int]) -> bool:
        """Whether the grammar lets a text begin with these tokens."""
        wanted = settled[self._settled :] + guessed
        same = sum(takewhile(bool, map(eq, self._taken[self._settled :], wanted)))
        if same < len(wanted):
            self._go_back_to(self._settled + same)
            self._taken += takewhile(self._accept, wanted[same:])
            if len(self._taken) < len(settled) + len(guessed):
                return False
        self._settled = len(settled)
        return True

    def words(self, count: int) -> NDArray[np.uint32]:
        """Return the bits of the mask after so many of the tokens that it last followed."""
        self._go_back_to(count)
        if not self._is_filled:
            self._matcher.fill_next_token_bitmask(self._bitmask)
            self._is_filled = True
        return self._bitmask.ravel().view(np.uint32)

    def _accept(self, token: int) -> bool:
        self._is_filled = False
        if self._masker.stand_ins:
            return bool(self._matcher.accept_string(self._masker.vocabulary.tokens[token]))
        return bool(self._matcher.accept_token(token))

    def _go_back_to(self, count: int) -> None:
        if count < len(self._taken):
            self._matcher.rollback(len(self._taken) - count)
            del self._taken[count:]
            self._is_filled = False


class Masker:
    """One compiled constraint, shared by all its rollouts. A slow one is slow to compile."""

    _tracker: Tracker | None = None

    def __init__(self, encoded: bytes, vocabulary: Vocabulary, is_slow: bool = False) -> None:
        program = msgspec.msgpack.decode(encoded, type=Program)
        self.vocabulary, self.grammar, self._loose = vocabulary, program.grammar, program.loose
        self.slots = program.grammar.slots if program.grammar else []
        self._ebnf, self._is_slow = program.ebnf, is_slow
        self.stand_ins = StandIns(vocabulary, program.words) if program.words else None
        self._markup, self._special_prose = (
            Markup(vocabulary, program.special),
            program.special_prose,
        )
        self._special, self._usable = program.special, vocabulary.usable(program.special)
        self._has_rules = any(slot.has_rules for slot in self.slots)
        self._fixed_bytes = _DECODED_BYTES_A_BYTE * len(encoded)
        self._fixed_bytes += self.stand_ins.memory() if self.stand_ins else 0
        self._forget()

    def __del__(self) -> None:
        self._release()

    @classmethod
    def precompiled(cls, encoded: bytes, vocabulary: Vocabulary, is_slow: bool = False) -> Masker:
        masker = cls(encoded, vocabulary, is_slow)
        assert masker.compiled
        return masker

    @cached_property
    def compiled(self) -> xgr.CompiledGrammar:
        """Most schemas never need it: the tracker makes their masks."""
        compiled = (self.stand_ins or self.vocabulary).compile(self._ebnf, self._is_slow)
        self._fixed_bytes += compiled.memory_size_bytes
        return compiled

    def _release(self) -> None:
        if self._tracker:
            self._tracker.release()

    def _forget(self) -> None:
        self._release()
        self._tracker = Tracker(self.grammar) if self.grammar else None
        self._masks: dict[State, Mask] = {}
        self._distinct: dict[bytes, Mask] = {}  # By the bits that XGrammar gave, or their own.
        self._rulings: dict[State, Ruling] = {}
        self._closings: dict[State, list[int] | None] = {}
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
        if self._loose and self._tracker:
            state = self._tracker.start.after(text)
            return state is not None and state.distance == 0
        matcher = xgr.GrammarMatcher(self.compiled)
        return bool(matcher.accept_string(text) and matcher.is_completed())

    def closing(self, state: State) -> list[int] | None:
        if state not in self._closings:
            self._closings[state] = self._markup.spell(state.closing())
        return self._closings[state]

    def mask(
        self, state: State | None, matcher: Matcher, settled: list[int], guessed: list[int]
    ) -> Mask:
        if state is not None and (known := self._masks.get(state)):
            return known
        loose = partial(self._xgrammar_mask, state, matcher, settled, guessed)
        if state is None:
            return loose()
        if self._loose and not state.flags & Flag.PROSE:
            mask = exact_masks(self.vocabulary).mask(state, self.slots, self._special, loose)
            mask = self._distinct.get(mask.key) or self._keep(mask.key, mask)
        else:
            mask = loose()
        self._masks[state] = mask
        return mask

    def knows(self, state: State) -> bool:
        return state in self._masks

    def is_one_text(self, mask: Mask) -> bool:
        """Whether the allowed tokens all write the same, but for its white space and its length."""
        return _is_one_text(mask.few, self.vocabulary)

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

    def _xgrammar_mask(
        self, state: State | None, matcher: Matcher, settled: list[int], guessed: list[int]
    ) -> Mask:
        if not matcher.follows(settled, guessed):
            if not self.stand_ins:
                raise ValueError("XGrammar refuses a token that its mask allowed")
            return Mask.of_tokens([], self.vocabulary)
        words = matcher.words(len(settled) + len(guessed))
        takes_special = self._special_prose and state and state.flags & Flag.PROSE
        if not (self.stand_ins or takes_special):
            words = words & self._usable
        if known := self._distinct.get(bits := words.tobytes()):
            return known
        if self.stand_ins:
            return self._keep(bits, Mask.of(self.stand_ins.allowed(words), self.vocabulary))
        return self._keep(bits, Mask.of_words(words, self.vocabulary))


@lru_cache(4096)
def _is_one_text(tokens: bytes, vocabulary: Vocabulary) -> bool:
    texts = {b"".join(vocabulary.tokens[token].split()) for token in array("i", tokens)}
    return bool(texts) and all(map(max(texts, key=len).startswith, texts))
