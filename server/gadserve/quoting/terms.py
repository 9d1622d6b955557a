"""A text as the terms by which a loose quote is compared with its source."""

import unicodedata
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

import numpy as np

from gadserve.meaning.numbers import in_digits
from gadserve.meaning.words import FUNCTION_WORDS, unaccented
from gadserve.text.characters import UNSPACED, WORD, pattern
from gadserve.text.folding import BREAK

_TERM = pattern(rf"""
    (?<![{WORD}.+\-]) [{WORD}.+\-]++ @ [{WORD}\-]++ (?: \. [{WORD}\-]++ )*+
  | https?:// [^\s\0"<>]* [{WORD}/]
  | (?: (?<![{WORD}%)\-]) - )? \d++ (?: [.,:/\-] \d++ | \p{{No}} )*+ {WORD}*+
  | {WORD}++ (?: {BREAK} {WORD}++ )*+ (?: (?<=[nN]) '[tT] \b )?
  | [{UNSPACED}] \p{{M}}*+
""")
_UNSPACED = pattern(f"[{UNSPACED}]")
_GROUPING = pattern(r"(?<=\d) , (?=\d{3}\b)")
_ENDING = pattern(r"(?<=\w{3}) (?: ie[sd] | ing | e[dnrs]? | ly | y | (?<!s)s ) $")
_FUNCTION_WORDS = FUNCTION_WORDS | frozenset(
    """der das dem des ein eine und ist von zu im mit auf fur le la les du de un une et est el los
    las y en que del 的 了 是 在 和 与 及 也 之 其 而 の は を に が と
    का के की को में से पर है हैं था थी थे और एक इस यह ने कि""".split()  # noqa: SIM905
)
_NEGATIONS = frozenset(
    """no non not never none nor neither nobody nothing without cannot nicht nie ohne kein keine
    keinen keiner keinem keines pas jamais sans nunca नहीं 不 没 沒 无 無 未 非 勿""".split()  # noqa: SIM905
)
_LONGEST_WORD = 40
NEGATION = "¬"  # The key of every negation.


class Kind(Enum):
    FUNCTION = auto()
    WORD = auto()
    CHARACTER = auto()  # Of a script without spaces: about half a word.
    LITERAL = auto()  # A figure, a number word or an address: one letter makes it another.
    NEGATION = auto()


class Term(NamedTuple):
    key: str  # Equal for the spellings and inflections of one word.
    kind: Kind
    form: str  # As written, but for case and accents.


def term(word: str) -> Term:
    form = unaccented(word.replace(BREAK, "")).casefold()
    if form in _NEGATIONS or form.endswith("n't"):
        return Term(NEGATION, Kind.NEGATION, form)
    if form in _FUNCTION_WORDS:
        return Term(form, Kind.FUNCTION, form)
    if _UNSPACED.match(form):
        is_numeral = unicodedata.numeric(form[0], None) is not None
        return Term(form, Kind.LITERAL if is_numeral else Kind.CHARACTER, form)
    if len(form) > _LONGEST_WORD:
        return Term(form, Kind.LITERAL, form)
    number = in_digits(form)
    if "@" in form or "://" in form or any(map(str.isdigit, number)):
        return Term(_GROUPING.sub("", number), Kind.LITERAL, form)
    return Term(_ENDING.sub("", form), Kind.WORD, form)


class Terms:
    """The terms of a folded text, with their offsets in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        edges = chain.from_iterable(found.span() for found in _TERM.finditer(text))
        self.starts, self.ends = np.fromiter(edges, np.int32).reshape(-1, 2).T.copy()
        written = [text[start:end] for start, end in zip(self.starts, self.ends, strict=True)]
        known = {word: term(word) for word in set(written)}
        self.terms = [known[word] for word in written]

    def __len__(self) -> int:
        return len(self.terms)

    def written(self, index: int) -> str:
        return self.text[self.starts[index] : self.ends[index]]

    def after(self, index: int) -> str:
        """Return what stands between a term and the next."""
        end = self.starts[index + 1] if index + 1 < len(self) else len(self.text)
        return self.text[self.ends[index] : end]

    def before(self, index: int) -> str:
        return self.after(index - 1) if index else self.text[: self.starts[0]]
