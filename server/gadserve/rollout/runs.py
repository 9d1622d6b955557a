"""Find where the model has read the tokens that it has just written."""

from array import array
from collections.abc import Iterable, Sequence

from gadserve.rollout.records import Source

_RUNS = {1: Source.RUN_1, 2: Source.RUN_2, 3: Source.RUN_3, 6: Source.RUN_6, 12: Source.RUN_12}
_LONGEST_RUN = max(_RUNS)
_WINDOW = 4096  # Tokens.

Found = tuple[Source, int]  # A token, after where it comes from.


class Runs:
    """The prompt and the answer, a character for each token, since a text is quick to search."""

    def __init__(self, tokens: Sequence[int], vocabulary_size: int) -> None:
        self._size = vocabulary_size
        self._read = str(array("I", tokens[-_WINDOW:]), "utf-32-le", "surrogatepass")

    def extend(self, tokens: list[int]) -> None:
        self._read = self._read[-_WINDOW:] + "".join(map(chr, tokens))

    def earliest(self, tokens: Iterable[int]) -> int | None:
        """Return the one of these that was read first."""
        places = [at for token in tokens if (at := self._read.find(chr(token))) >= 0]
        return ord(self._read[min(places)]) if places else None

    def following(self, draft: list[int]) -> Found | None:
        """Return what followed the longest run of the last tokens, the draft's included."""
        read, found = self._read, None
        recent = read[-_LONGEST_RUN:] + "".join(map(chr, draft[-_LONGEST_RUN:])) if draft else read
        end = len(read) - 1
        for size, source in _RUNS.items():
            # A longer run ends no later than the last of the shorter ones.
            if size > len(recent) or (at := read.rfind(recent[-size:], 0, end)) < 0:
                break
            end = at + size
            found = source, ord(read[end])
        return found if found and found[1] < self._size else None
