"""What the model tends to write, and how often each way of guessing is right."""

from collections.abc import Hashable

from gadserve.rollout.recent import renewed

_HABITS = 8192  # A schema of a few fields takes about 50.
_MOST_COUNT, _MOST_TOKENS = 64, 8
RUNS = {1: 0.2, 2: 0.4, 3: 0.6, 6: 0.8}  # How often a repeated run of this length goes on.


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
        self._by_mask: dict[Hashable, Habit] = {}
        self.closings = Habit()  # The tokens that end a string.
        self.records = {"forced": 0.8, "quote": 0.7} | {f"copy{n}": p for n, p in RUNS.items()}

    def of_mask(self, key: Hashable) -> Habit:
        """Punctuation has the same masks in every schema, so a new one starts with these."""
        return renewed(self._by_mask, key, Habit, _HABITS)

    def record(self, source: str, right: bool) -> None:
        self.records[source] += (right - self.records[source]) / 64
