"""What the model tends to write."""

from collections import defaultdict
from collections.abc import Hashable

from gadserve.constraint.reader import Cursor
from gadserve.rollout.recent import renewed
from gadserve.rollout.records import Records

_HABITS = 8192  # A schema of a few fields takes about 50.
_MOST_COUNT, _MOST_TOKENS = 64, 8
_LONGEST_LINE, _DEEPEST_INDENT = 512, 32  # Bytes.


class Habit:
    """The recent tokens at one place."""

    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts: dict[int, float] = {}
        self.total = 0.0

    def count(self, token: int) -> None:
        count = self.counts[token] = self.counts.get(token, 0) + 1
        self.total += 1
        if count > _MOST_COUNT or len(self.counts) > _MOST_TOKENS:
            self.counts = {known: n / 2 for known, n in self.counts.items() if n >= 1}
            self.total = sum(self.counts.values())

    def chances(self) -> list[tuple[float, int]]:
        """Return each token after its chance, the likeliest first."""
        total = self.total + 0.3
        return sorted([(count / total, token) for token, count in self.counts.items()])[::-1]


class Habits:
    def __init__(self) -> None:
        self._by_key: dict[Hashable, Habit] = {}
        self.closings = Habit()  # The tokens that end a string.
        self.records: dict[Hashable, Records] = defaultdict(Records)

    def of(self, key: Hashable) -> Habit:
        """Return a habit that all grammars share. A new schema starts with these."""
        return renewed(self._by_key, key, Habit, _HABITS)


def style_of(cursor: Cursor, with_indent: bool = True) -> int:
    """What a habit depends on beside the place: the last byte, and how lines are broken."""
    text = cursor.text
    if b"\n" not in text[:8]:
        return text[-1] if text else -1
    line = text[-_LONGEST_LINE:].rstrip().rpartition(b"\n")[2] if with_indent else b""
    indent = min(len(line) - len(line.lstrip()), _DEEPEST_INDENT)
    return text[-1] + 256 * (1 + indent)
