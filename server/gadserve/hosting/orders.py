"""What the engine tells its hosts in a step, and what they reply."""

import math
from typing import NamedTuple

from msgspec import Struct

from gadserve.rollout.messages import Supplies
from gadserve.rollout.plan import Outlook, Plan


class Parcel(NamedTuple):
    """A rollout on its way from the API process."""

    ticket: int  # Names its reports.
    request: str  # Whose search it serves.
    rollout: bytes  # An encoded `RolloutRequest`.
    needs: list[str]  # The key of its grammar, then those of its indexes.
    supplies: Supplies  # Those that the engine may lack.


class Arrival(Struct, array_like=True):
    key: str
    rollout: bytes
    tokens: bytes  # int32: the prompt and the prefix.
    supplies: Supplies


class Prices(NamedTuple):
    """Which guesses pay in a step."""

    least_chance: float = 1.0
    seconds: float = math.inf  # From the order on, a host has so long to make masks for them.


class Prepare(Struct, array_like=True, tag=True):
    """Before a step is scheduled."""

    left: list[str] = []
    arrivals: list[Arrival] = []
    drafting: list[str] = []  # Rollouts with no draw in flight, which are to make a draft.
    prices: Prices = Prices()


class Prepared(Struct, array_like=True):
    begun: dict[str, bool]  # The rollouts that may now be scheduled, and whether they take drafts.
    drafts: dict[str, list[int]]
    accepted: float  # How many of their tokens should be.


class Absorb(Struct, array_like=True):
    """The draws of the last step."""

    counts: dict[str, int]  # The tokens that each rollout got.
    results: bytes  # Of the host's plan.
    peeks: bytes  # int32: how many bytes each of its rows peeked at.


class Absorbed(Struct, array_like=True):
    reports: dict[str, bytes]
    ended: dict[str, int]  # With how many of its tokens each used.


class Draw(Struct, array_like=True):
    """The step whose model is running."""

    rooms: dict[str, int]  # The rollouts that draw, and the room for their drafts.
    follow: dict[str, list[int]]  # vLLM's own drafts.
    prices: Prices | None  # With them, the plan has sequels.
    places: tuple[int, int]  # The range of the pool that is this host's.
    renewed: bool  # What the host left in the pool is gone.


class Planned(Struct, array_like=True):
    plan: Plan
    outlooks: dict[str, Outlook]


class Advance(Struct, array_like=True, tag=True):
    """Where steps overlap it has both parts, which saves the hosts a wait for each other."""

    absorb: Absorb | None
    draw: Draw | None


class Advanced(Struct, array_like=True):
    absorbed: Absorbed | None
    planned: Planned | None


Order = Prepare | Advance
Reply = Prepared | Advanced
