"""The kinds of character that quoting tells apart. Each constant goes within a regex's brackets."""

import sys
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

Codes = NDArray[np.uint32]

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
WORD = rf"[\w--[{UNSPACED}]]"  # Of the scripts that put spaces between words.
HYPHENS = r"\-\u2010\u2011\u2212"
INVISIBLE = r"\u00ad\u200b\u2060\ufeff"
BLANK = rf"\s\x1c-\x1f{INVISIBLE}"
# What follows a hyphen at the end of a line. The word goes on after it.
LINE_END = r"[^\S\r\n]*+[\r\n]\s*+"


def pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.V1 | regex.VERBOSE)


def code_points(text: str) -> Codes:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def among(kind: str, codes: Codes) -> NDArray[np.bool_]:
    """Return which of the code points are of this kind."""
    is_ascii = codes.max(initial=0) < 128
    return _table(kind, 128 if is_ascii else sys.maxunicode + 1).take(codes)


@cache
def _table(kind: str, size: int) -> NDArray[np.bool_]:
    everything = np.arange(size, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    table = np.zeros(size, np.bool_)
    for run in pattern(f"[{kind}]+").finditer(everything):
        table[run.start() : run.end()] = True
    return table
