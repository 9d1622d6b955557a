"""What a judge is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Pair(NamedTuple):
    evidence: str
    claim: str


class Judge(Protocol):
    async def support(self, pairs: Sequence[Pair]) -> list[float]:
        """Return the probability that each evidence entails its claim, or raise `Unavailable`."""
