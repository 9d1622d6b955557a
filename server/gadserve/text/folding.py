"""Take the typography out of a text, and keep the way back to its offsets.

Only what changes no value is folded: white space, ligatures, curly quotes, the composition of
accents, and hyphens that break a word. So x² stays apart from x2.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gadserve.text.characters import BLANK, HYPHENS, INVISIBLE, LINE_END, WORD, pattern

Offsets = NDArray[np.int32]

BREAK = "\u00ad"  # In a folded text: a hyphen at a line's end, which the word may own or not.
HIDDEN = "\u200b"  # In an index: where the source has characters that cannot be seen.
_PLAIN = {
    **{ligature: unicodedata.normalize("NFKC", ligature) for ligature in "ﬀﬁﬂﬃﬄﬅﬆĲĳ…"},
    **dict.fromkeys("'‘’‚‛", "'"),
    **dict.fromkeys('"“”„‟', '"'),
    **dict.fromkeys("\u2010\u2011\u2212", "-"),
}
_TRANSLATION = str.maketrans(_PLAIN | dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""))
_WAYS_TO_WRITE = {BREAK: ("", "-", "- "), HIDDEN: ("",), "'": ("’", "‘"), '"': ("“", "”")}
_ACCENT = r"[\P{NFC_QC=Y}\P{ccc=0}]"
# A site is a stretch of text that can be written in more than one way.
_SITE = pattern(rf"""(
    (?<={WORD}) [{HYPHENS}\u00ad] {LINE_END} (?={WORD}) (?: \d | (?=\p{{L}}) )
  | (?! \u00ad {LINE_END} ) [{BLANK}]{{2,}} | [[{BLANK}]--\x20]
  | [^{BLANK}\0]? (?: [{INVISIBLE}]*+ {_ACCENT} ){{1,30}}
  | [{"".join(_PLAIN)}]
)""")
# The same sites, found several times as fast.
_ASCII_SITE = re.compile(
    r"""([-\s'"](?:(?<=\w-)[ \t\f\v]*+[\r\n][ \t-\r]*+(?:\d|(?=[A-Za-z]))"""
    r"""|(?<=\s)\s+|(?<![- ])))"""
)
_BROKEN = pattern(rf"[{HYPHENS}\u00ad] {LINE_END} (\d?)")
_LOOSE_HYPHEN = pattern(rf"( (?<=\w) -\x20 (?=\w) | {BREAK} )")
_HYPHEN_READINGS = {"- ": ("- ", "-"), BREAK: _WAYS_TO_WRITE[BREAK]}


def _plain(site: str) -> str:
    if broken := _BROKEN.fullmatch(site):
        return f"-{broken[1]}" if broken[1] else BREAK  # 10-20 is never 1020.
    visible = site.translate(_TRANSLATION)
    return " " if visible.isspace() else unicodedata.normalize("NFC", visible)


def spellings_of(site: str) -> list[tuple[str, str]]:
    """Return a site's plain text with each other way in which a quote may write that."""
    plain = _plain(site) or HIDDEN
    return [(plain, way) for way in (site, *_WAYS_TO_WRITE.get(plain, ())) if way != plain]


def _edges(pieces: list[str]) -> Offsets:
    edges = np.zeros(len(pieces) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, pieces), np.int32, len(pieces)), out=edges[1:])
    return edges


class Folded:
    """The original is cut into pieces, of which every second one is a site.

    `hidden` stands for a site that folds to nothing.
    """

    def __init__(self, original: str, hidden: str = "") -> None:
        pieces = (_ASCII_SITE if original.isascii() else _SITE).split(original)
        self.sites: list[str] = pieces[1::2]
        self._edges = _edges(pieces)
        plain = {site: _plain(site) or hidden for site in set(self.sites)}
        pieces[1::2] = map(plain.__getitem__, self.sites)
        self._folded_edges = _edges(pieces)
        self.text = "".join(pieces)

    @cached_property
    def starts(self) -> Offsets:
        """For each folded character, where what it came from starts in the original."""
        is_site = np.arange(len(self._edges) - 1) % 2 == 1
        sizes = np.diff(self._folded_edges)
        within_piece = np.arange(len(self.text), dtype=np.int32)
        within_piece -= self._folded_edges[:-1].repeat(sizes)
        within_piece[is_site.repeat(sizes)] = 0
        return self._edges[:-1].repeat(sizes) + within_piece

    @cached_property
    def ends(self) -> Offsets:
        """For each folded character, where what it came from ends in the original."""
        ends = self.starts + 1
        firsts, pasts = self._folded_edges[1:-1:2], self._folded_edges[2:-1:2]
        written = pasts > firsts
        ends[pasts[written] - 1] = self._edges[2:-1:2][written]
        return ends


def fold(text: str) -> str:
    return Folded(text).text.strip()


def readings(quote: str) -> Iterator[tuple[str, ...]]:
    """Yield the pieces of a quote, each as all that it may stand for in a folded text."""
    for piece in _LOOSE_HYPHEN.split(fold(quote)):
        yield _HYPHEN_READINGS.get(piece, (piece,))
