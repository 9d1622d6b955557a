"""What the workers are told of one step, and the record of the masks that they hold."""

from collections import OrderedDict
from typing import NamedTuple

from gadserve.constraint.mask import Mask
from gadserve.sampler.rows import Row, Upload

PLACEHOLDER = -1  # Stands in a scheduled draft for a token that only the device knows.
_EXTRA_DRAFTS = 512


def draft_room(most_requests: int, requests: int) -> int:
    """Drafts may fill the rows that requests leave free, and some more."""
    return max(most_requests - requests, 0) + _EXTRA_DRAFTS


def pool_size(most_requests: int) -> int:
    """Room for every draw of a step, its wider masks, and each request's prompt."""
    return 3 * (most_requests + _EXTRA_DRAFTS) + most_requests


class Plan(NamedTuple):
    """The rows of all the rollouts, one after another."""

    # For each rollout:
    keys: list[str]
    sizes: list[int]  # How many rows it has.
    drafts: list[list[int]]
    sequels: list[bytes]
    # For each row. Of those that agree in rollout and offset, the last is the draw.
    rows: list[Row]
    offsets: list[int]  # How many of the draft's tokens come before it.
    uploads: list[Upload]


class Pooled:
    """The places of masks on the device. Only one that is not there yet is sent."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._places: OrderedDict[bytes, int] = OrderedDict()
        self._uploads: list[Upload] = []

    def place(self, mask: Mask) -> int:
        places, key = self._places, mask.key
        if key in places:
            places.move_to_end(key)
            return places[key]
        is_full = len(places) == self._capacity
        place = places[key] = places.popitem(last=False)[1] if is_full else len(places)
        self._uploads.append(Upload(place, mask.bits, mask.few))
        return place

    def take_uploads(self) -> list[Upload]:
        uploads, self._uploads = self._uploads, []
        return uploads
