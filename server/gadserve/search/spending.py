"""What searches have spent, and what they may."""

import math
from dataclasses import dataclass


@dataclass
class Spent:
    rollouts: int = 0
    tokens: int = 0
    recomputed: int = 0
    mask_seconds: float = 0.0

    def add(self, other: "Spent") -> None:
        for name, amount in vars(other).items():
            setattr(self, name, getattr(self, name) + amount)


@dataclass
class Cap:
    """The operator's bound on one request, which all its searches share.

    It counts the tokens beyond those of the answers, and the prefixes that were computed again.
    """

    left: float = math.inf
