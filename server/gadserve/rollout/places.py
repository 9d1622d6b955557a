"""What holds at a position of the grammar, worked out once for all the rollouts that come by."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from gadserve.constraint.mask import Mask
from gadserve.constraint.tracker import State
from gadserve.rollout.habits import Habit

_MOST_PLACES = 20_000
_PLACE_BYTES = 2_000  # With its habits and drafts.
_WORN, _WELL_WORN, _SAMPLE, _LONGEST_DRAFT_LIFE = 8, 64, 8, 256  # Walks.


class Place(Struct, eq=False):
    mask: Mask
    unchecked: Mask | None  # The grammar's own mask, where a check has narrowed it.
    free: bool  # The model decides here how much to write.
    position: int  # 0 where the mask depends on the request, so that nothing can be learned.
    structural: bool = False  # Within a key or punctuation, and those are not searched.
    searched: bool = False  # A search may come back here for another token.
    learnable: bool = False  # Learned values may steer it.
    in_string: bool = False
    steered: bool = False  # The string must be a span or an item of the request's.
    shared: bool = False  # It is the same for every text that comes to its position.
    id_pending: bool = False  # A passage's id is not settled yet.
    leads_to_id: bool = False  # Only the spelling is open of what stands before the id's choice.
    any_passage: Mask | None = None  # Past the quote's key: the mask if no passage were named.
    habits: dict[int, tuple[Habit, ...]] = {}  # By style.


class Chart:
    """The places and drafts of one grammar, for the rollouts that walk it with like settings."""

    def __init__(self) -> None:
        self._forget(None)

    def _forget(self, start: State | None) -> None:
        self.places: dict[Hashable, Place] = {}
        self.habits: dict[Hashable, dict[int, tuple[Habit, ...]]] = defaultdict(dict)
        self.drafts: dict[Hashable, Any] = {}
        self._start, self._walks, self._drafts_expire = start, 0, 0

    def begin_walk(self, start: State | None) -> None:
        """`start` is the grammar's first position, which is new whenever all the others are."""
        if start is not self._start or len(self.places) + len(self.habits) > _MOST_PLACES:
            self._forget(start)
        self._walks += 1
        if self._walks >= self._drafts_expire:  # They follow habits, which change less and less.
            self.drafts = {}
            self._drafts_expire = self._walks + min(self._walks // 2, _LONGEST_DRAFT_LIFE)

    @property
    def is_new(self) -> bool:
        return self._walks == 1

    @property
    def is_worn(self) -> bool:
        """Whether so many have come by that more are likely to."""
        return self._walks > _WORN

    @property
    def wants_habits(self) -> bool:
        """Once the habits behind shared drafts are known, a sample of the walks keeps them so."""
        return self._walks < _WELL_WORN or self._walks % _SAMPLE == 0

    def memory(self) -> int:
        return max(len(self.places), len(self.habits)) * _PLACE_BYTES
