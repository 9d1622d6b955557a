"""A smaller vocabulary for a grammar with many states, such as a language's.

XGrammar's time to compile and to mask grows with the vocabulary, yet a grammar tells few tokens
apart. So each token has a *stand-in*, which is a beginning of it, and is allowed where that is.

- A word ends with the first letter by which it leaves the words that the grammar spells. Where
  that much is allowed, any word is.
- Marks after a word are left out, and so are those after the second where no word follows. Such a
  token may pass the mask, and is refused if it is drawn.

No token that the grammar allows is ever banned, since each beginning of it is allowed too.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import xgrammar as xgr
from numpy.typing import NDArray

from gadserve.constraint import expr as ex
from gadserve.constraint.vocabulary import Ints, Vocabulary, compile_threads

_LETTERS = rb"0-9A-Za-z_\x80-\xff"
_WORD = re.compile(rb"[%s]+" % _LETTERS)
_MARKS_AND_WORD = re.compile(rb"([^%s]*)([%s]*)" % (_LETTERS, _LETTERS))
_MOST_MARKS = 2  # After a leading space.
_NO_WORD = b" "
_ENTRY_BYTES = 120  # What XGrammar's tables take for a stand-in.


def spelt_words(rules: Iterable[ex.Expr]) -> list[bytes]:
    """Return a grammar's keywords and names, in lower case. To miss one only loosens a mask."""
    text = _NO_WORD.join(piece for rule in rules for piece in _spellings(rule))
    return sorted(set(_WORD.findall(text.lower())))


def _spellings(part: ex.Expr) -> Iterator[bytes]:
    match part:
        case ex.Alt(options):
            yield from (piece for option in options for piece in _spellings(option))
        case ex.Seq(items):
            yield b"".join(map(_spelling, items))
        case _:
            yield _spelling(part)


def _spelling(item: ex.Expr) -> bytes:
    match item:
        case ex.Lit(data):
            return data
        case ex.Chars(((upper, upper_end), (lower, lower_end))):
            is_one_letter = upper == upper_end == lower - 32 == lower_end - 32
            return chr(lower).encode() if is_one_letter else _NO_WORD
    return _NO_WORD


class Shapes:
    """What the stand-ins of all grammars share: each token as marks and then a word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        unusable = vocabulary.stops | vocabulary.special
        parts = [_split(b"" if t in unusable else data) for t, data in enumerate(vocabulary.tokens)]
        self._words = sorted({word for _, word in parts})
        numbers = {word: number for number, word in enumerate(self._words)}
        self._marks_V = np.array([marks for marks, _ in parts])
        self._word_V = np.array([numbers[word] for _, word in parts])

    def lengths(self, spelt: list[bytes]) -> Ints:
        """Return how many bytes of each token its stand-in has, at most."""
        # A token with no mark may go on with a word that an earlier one began.
        rests = {word[start:] for word in spelt for start in range(len(word))}
        after_mark_W, within_W = self._letters(spelt), self._letters(rests)
        letters_V = np.where(self._marks_V, after_mark_W[self._word_V], within_W[self._word_V])
        return self._marks_V + letters_V  # type: ignore[no-any-return]

    def _letters(self, spelt: Iterable[bytes]) -> Ints:
        """Return for each word the letters that it shares with one of these, and one more."""
        letters_W = np.array([bool(word) for word in self._words], np.int64)
        for shared, first, end in sorted({each for word in spelt for each in self._ranges(word)}):
            letters_W[first:end] = shared + 1
        return letters_W

    def _ranges(self, word: bytes) -> Iterator[tuple[int, int, int]]:
        """Yield each size, with the range of the words that begin with so much of this one."""
        first, end = 0, len(self._words)
        for size in range(1, len(word) + 1):
            first = bisect_left(self._words, word[:size], first, end)
            end = bisect_left(self._words, word[:size] + b"\xff", first, end)
            if first == end:
                return
            yield size, first, end


def _split(token: bytes) -> tuple[int, bytes]:
    """Return how many bytes before its word a stand-in keeps, and that word in lower case."""
    marks, word = _MARKS_AND_WORD.findall(token)[0]
    kept = len(marks) if word else min(len(marks), _MOST_MARKS + marks.startswith(b" "))
    return kept, word.lower()


shapes = cache(Shapes)


class StandIns:
    """Those of one grammar. The first is empty and never allowed, and the last ends a text."""

    def __init__(self, vocabulary: Vocabulary, spelt: list[bytes]) -> None:
        numbers, lengths = {b"": 0}, shapes(vocabulary).lengths(spelt).tolist()
        texts = (data[:size] for data, size in zip(vocabulary.tokens, lengths, strict=False))
        self._number_V = np.zeros(vocabulary.size, np.int32)
        self._number_V[: len(lengths)] = [numbers.setdefault(text, len(numbers)) for text in texts]
        self._number_V[list(vocabulary.stops)] = len(numbers)
        self._info = xgr.TokenizerInfo([*numbers, b"end"], stop_token_ids=[len(numbers)])
        self.size = len(numbers) + 1
        self._spelt = _NO_WORD.join(spelt)

    def spells(self, token: bytes) -> bool:
        """Whether a token holds nothing but marks and a part of one of the grammar's words."""
        word = _split(token)[1]
        return word in self._spelt and not word.isdigit()

    def compile(self, ebnf: str, in_parallel: bool) -> xgr.CompiledGrammar:
        threads = compile_threads() if in_parallel else 1
        compiler = xgr.GrammarCompiler(self._info, max_threads=threads, cache_enabled=False)
        return compiler.compile_grammar(ebnf)

    def memory(self) -> int:
        return self._number_V.nbytes + self.size * _ENTRY_BYTES

    def allowed(self, words: NDArray[np.uint32]) -> NDArray[np.bool_]:
        """From a mask of stand-ins, return which tokens are allowed."""
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        return bits.view(np.bool_).take(self._number_V)
