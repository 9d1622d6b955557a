"""What the workers are told of one step, and the record of the masks that they hold."""

from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from gadserve.constraint.mask import Mask
from gadserve.sampler.columns import Columns
from gadserve.sampler.rows import Row, Upload

PLACEHOLDER = -1  # Stands in a scheduled draft for a token that only the device knows.
_EXTRA_DRAFTS = 512
_MASKS_A_DRAW = 3


def draft_room(most_requests: int, requests: int) -> int:
    """Drafts may fill the rows that requests leave free, and some more."""
    return max(most_requests - requests, 0) + _EXTRA_DRAFTS


def pool_size(most_requests: int) -> int:
    return _MASKS_A_DRAW * (most_requests + _EXTRA_DRAFTS) + most_requests


def masks_needed(rooms: Collection[int]) -> int:
    """Room for each draw of these rollouts' drafts, its wider masks, and each one's prompt."""
    return _MASKS_A_DRAW * (len(rooms) + sum(rooms)) + len(rooms)


class Outlook(NamedTuple):
    """What a rollout's sequels promise for the step after the one in flight."""

    size: int  # The tokens that are worth scoring.
    accepted: float  # How many of them should be.
    ending: float  # The chance that the text ends before.


@dataclass
class Sheet:
    """A plan as the rollouts write it."""

    keys: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    drafts: list[list[int]] = field(default_factory=list)
    sequels: list[bytes] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


class Plan(NamedTuple):
    """The rows of all the rollouts, one after another."""

    # For each rollout:
    keys: list[str]
    sizes: list[int]  # How many rows it has.
    drafts: list[list[int]]
    sequels: list[bytes]
    # For each row. Of those that agree in rollout and offset, the last is the draw.
    offsets: list[int]  # How many of the draft's tokens come before it.
    rows: Columns
    uploads: list[Upload]

    @classmethod
    def of(cls, sheet: Sheet, uploads: list[Upload]) -> Self:
        each_rollout = sheet.keys, sheet.sizes, sheet.drafts, sheet.sequels
        return cls(*each_rollout, sheet.offsets, Columns.of(sheet.rows), uploads)

    @classmethod
    def joined(cls, plans: Sequence[Self]) -> Self:
        if len(plans) == 1:
            return plans[0]
        return cls(
            [key for plan in plans for key in plan.keys],
            [size for plan in plans for size in plan.sizes],
            [draft for plan in plans for draft in plan.drafts],
            [sequels for plan in plans for sequels in plan.sequels],
            [offset for plan in plans for offset in plan.offsets],
            Columns.joined([plan.rows for plan in plans]),
            [upload for plan in plans for upload in plan.uploads],
        )


class Pooled:
    """The masks at these places of the device's pool. Only one that is not there yet is sent."""

    def __init__(self, places: range) -> None:
        self._range = places
        self._places: OrderedDict[bytes, int] = OrderedDict()
        self._uploads: list[Upload] = []

    def place(self, mask: Mask) -> int:
        places, key = self._places, mask.key
        if key in places:
            places.move_to_end(key)
            return places[key]
        is_full = len(places) == len(self._range)
        place = places[key] = places.popitem(last=False)[1] if is_full else self._range[len(places)]
        self._uploads.append(Upload(place, mask.bits, mask.few))
        return place

    def take_uploads(self) -> list[Upload]:
        uploads, self._uploads = self._uploads, []
        return uploads
