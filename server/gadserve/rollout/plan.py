"""What the workers are told of one step, and the record of the masks that they hold."""

from array import array
from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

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


class Outlook(Struct, array_like=True, gc=False):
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
    """The rows of all the rollouts, one after another. Its bytes are int32."""

    keys: list[str]
    uploads: list[Upload]
    rows: Columns
    offsets: bytes  # For each row: how many of the draft's tokens come before it.
    sizes: bytes  # For each rollout: its rows, its drafted tokens and its bytes of sequels.
    drafts: bytes
    sequels: bytes

    @classmethod
    def of(cls, sheet: Sheet, uploads: list[Upload]) -> Self:
        sizes = zip(sheet.sizes, map(len, sheet.drafts), map(len, sheet.sequels), strict=True)
        lists = sheet.offsets, chain.from_iterable(sizes), chain.from_iterable(sheet.drafts)
        offsets, sizes_K3, drafts = (array("i", each).tobytes() for each in lists)
        rows, sequels = Columns.of(sheet.rows), b"".join(sheet.sequels)
        return cls(sheet.keys, uploads, rows, offsets, sizes_K3, drafts, sequels)

    @classmethod
    def joined(cls, plans: Sequence[Self]) -> Self:
        if len(plans) <= 1:
            return plans[0] if plans else cls.of(Sheet(), [])
        keys, uploads, rows, *strings = zip(*plans, strict=True)
        return cls(
            [*chain(*keys)], [*chain(*uploads)], Columns.joined(rows), *map(b"".join, strings)
        )


class Layout:
    """A plan's K rollouts and R rows, as arrays.

    Of the rows that agree in rollout and offset, the last is the draw.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        sizes_K3 = np.frombuffer(plan.sizes, np.int32).reshape(-1, 3)
        rows_K, self.drafted_K, self.sequel_bytes_K = sizes_K3.T
        self.owner_R = np.arange(len(rows_K)).repeat(rows_K)
        self.offset_R = np.frombuffer(plan.offsets, np.int32)
        self.drafts_N = np.frombuffer(plan.drafts, np.int32)
        self.is_draw_R = np.ones(plan.rows.size, np.bool_)
        self.is_draw_R[:-1] = (self.offset_R[1:] != self.offset_R[:-1]) | (
            self.owner_R[1:] != self.owner_R[:-1]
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
