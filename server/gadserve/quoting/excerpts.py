"""The parts of a large source in which a loose quote may stand, found through its index."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import nlargest
from itertools import pairwise

import numpy as np

from gadserve.index.format import as_json
from gadserve.index.matching import Ints, Matches
from gadserve.index.places import Indexed
from gadserve.quoting.terms import Kind, Terms

_WINDOW = 512  # Bytes of the index.
_WINDOWS = 4
_MARGIN = 700  # Characters on each side, beyond the quote's own length.
_MOST_WORDS = 64
_MOST_PLACES = 256  # Of one word. A word that has more says little.
_STEMS = (3, 6)  # Characters. What follows may be inflected or misspelt.
_BLANK = re.compile(r"\s")


def excerpts(
    meant: str, named: str | None, passages: Mapping[str, str], indexed: Indexed
) -> dict[str, str]:
    """Return them by passage. A NUL parts those of one passage."""
    names, reach = list(passages), len(meant) + _MARGIN
    clues, stretches = set(_clues(Terms(meant))), defaultdict(list)
    for passage in {None, named}:
        for offset in _best_windows(clues, indexed.matcher.begin(passage), indexed):
            number, start, _ = indexed.span(offset, 0)
            stretches[number].append((start - reach, start + _WINDOW + reach))
    return {
        names[number]: "\0".join(_cut(passages[names[number]], sorted(stretches[number])))
        for number in sorted(stretches)
    }


def _clues(meant: Terms) -> Iterator[str]:
    """Yield each content word and its stems, and each pair of terms."""
    first_terms = range(min(len(meant), _MOST_WORDS))
    for index in first_terms:
        word, kind = meant.written(index), meant.terms[index].kind
        if kind is not Kind.FUNCTION:
            yield word
        if kind is Kind.WORD:
            yield from (word[:size] for size in _STEMS)
    for one, other in pairwise(first_terms):
        yield meant.text[meant.starts[one] : meant.ends[other]]


def _best_windows(clues: set[str], start: Matches, indexed: Indexed) -> list[int]:
    """Return an offset in each of the windows that hold the most clues, and the rarest."""
    scores: dict[int, float] = defaultdict(float)
    offsets: dict[int, int] = {}
    words = indexed.matcher.read(start, b"").places
    for clue in sorted(clues):
        count, places = _places(clue, start, indexed)
        # Windows overlap by half, so that a sentence lies whole in one of them.
        halves = dict(zip((places // (_WINDOW // 2)).tolist(), places.tolist(), strict=True))
        for window in {half - back for half in halves for back in (0, 1)}:
            scores[window] += math.log(1 + words / count)
            offsets.setdefault(window, halves[window if window in halves else window + 1])
    return [offsets[window] for window in nlargest(_WINDOWS, scores, scores.__getitem__)]


def _places(clue: str, start: Matches, indexed: Indexed) -> tuple[int, Ints]:
    """Return how often a text begins a word in any usual case, and some of the places."""
    matcher, ranges = indexed.matcher, list[Ints]()
    for cased in sorted({clue, clue.lower(), clue.upper(), clue.title(), clue.capitalize()}):
        ranges += map(matcher.suffixes, matcher.read(start, as_json(cased)).matches[:1])
    some = [places[:: 1 + len(places) // _MOST_PLACES] for places in ranges]
    return sum(map(len, ranges)), np.concatenate([np.zeros(0, np.int32), *some])


def _cut(text: str, stretches: list[tuple[int, int]]) -> Iterator[str]:
    """Yield the text of the sorted stretches, joined where they overlap, from word to word."""
    joined = [[*stretches[0]]]
    for start, end in stretches[1:]:
        if start <= joined[-1][1]:
            joined[-1][1] = end
        else:
            joined.append([start, end])
    for start, end in joined:
        yield text[_next_blank(text, start) if start > 0 else 0 : _next_blank(text, end)]


def _next_blank(text: str, offset: int) -> int:
    found = _BLANK.search(text, offset, offset + 80)
    return found.start() if found else offset
