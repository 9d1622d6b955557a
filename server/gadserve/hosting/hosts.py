"""The engine's side: it deals a step's work out to the hosts, and joins what they reply."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from gadserve.hosting import orders
from gadserve.hosting.channels import Channel
from gadserve.hosting.orders import Absorbed, Arrival, Order, Parcel, Planned, Prepared, Reply
from gadserve.hosting.placement import Placement
from gadserve.hosting.shares import Shares
from gadserve.rollout.messages import End, Ending, Report
from gadserve.rollout.plan import Outlook, Plan, masks_needed, pool_size
from gadserve.sampler.columns import Columns, split_results

logger = logging.getLogger("vllm.gadserve")

R = TypeVar("R", bound=Reply)
T = TypeVar("T")

_FAILED = msgspec.msgpack.encode(Report([], Ending(End.FAILED)))
_LOST = -1  # In the place of a host that has died.


class Dealt(NamedTuple):
    """A step's plan, and each host's part of its rows."""

    plan: Plan
    rows: dict[int, Columns]


class Hosts:
    """Between two calls every host is idle. A host that dies fails its own rollouts alone."""

    def __init__(self, channels: Sequence[Channel], most_requests: int) -> None:
        self._channels, self._placement = channels, Placement(len(channels))
        self._shares = Shares(pool_size(most_requests), len(channels))
        self._unsent: dict[int, orders.Prepare] = defaultdict(orders.Prepare)
        self.held: dict[str, int] = {}  # Each rollout's host.
        self.waiting: set[str] = set()  # For their grammars.
        self.drafting: set[str] = set()  # They have begun, and take drafts.
        self.outlooks: dict[str, Outlook] = {}  # Of the last plan.

    def add(self, key: str, parcel: Parcel, tokens: Sequence[int]) -> None:
        host, supplies = self._placement.place(parcel)
        arrival = Arrival(key, parcel.rollout, array("i", tokens).tobytes(), supplies)
        self._unsent[host].arrivals.append(arrival)
        self._placement.loads[host] += 1
        self.held[key] = host
        self.waiting.add(key)

    def remove(self, key: str) -> None:
        """End a rollout that has not ended by itself."""
        if key in self.held and (host := self._release(key)) != _LOST:
            self._unsent[host].left.append(key)

    def prepare(
        self, drafting: Iterable[str] = (), least_chance: float = 1.0
    ) -> dict[str, tuple[list[int], float]]:
        """Begin the rollouts whose grammars have loaded. Return the drafts that were asked for."""
        due, self._unsent = self._unsent, defaultdict(orders.Prepare)
        for key in drafting:
            due[self.held[key]].drafting.append(key)
        for host in {*due, *map(self.held.__getitem__, self.waiting)}:
            due[host].least_chance = least_chance
        drafts: dict[str, tuple[list[int], float]] = {}
        for prepared in self._ask(due, Prepared).values():
            self.waiting -= prepared.begun.keys()
            self.drafting.update(key for key, takes in prepared.begun.items() if takes)
            drafts |= prepared.drafts
        return drafts

    def plan(
        self, rooms: Mapping[str, int], follow: Mapping[str, list[int]], least_chance: float | None
    ) -> Dealt:
        """`rooms` has the rollouts that draw, with the room for their drafts."""
        by_host, followed = self._by_host(rooms), self._by_host(follow)
        by_host.pop(_LOST, None)
        self._shares.provide({host: masks_needed(own.values()) for host, own in by_host.items()})
        due = {
            host: orders.Draw(own, followed[host], least_chance, *self._shares.take(host))
            for host, own in by_host.items()
        }
        replies, self.outlooks = self._ask(due, Planned), {}
        for planned in replies.values():
            self.outlooks |= planned.outlooks
        plan = Plan.joined([planned.plan for planned in replies.values()])
        return Dealt(plan, {host: planned.plan.rows for host, planned in replies.items()})

    def absorb(self, dealt: Dealt, results: bytes, counts: Mapping[str, int]) -> Absorbed:
        """Take in the results of a plan, of which each rollout got so many tokens."""
        parts = dict(zip(dealt.rows, split_results(results, dealt.rows.values()), strict=True))
        by_host, absorbed = self._by_host(counts), Absorbed({}, {})
        due = {
            host: orders.Absorb(own, *parts[host]) for host, own in by_host.items() if host in parts
        }
        replies = self._ask(due, Absorbed)
        for reply in replies.values():
            absorbed.reports |= reply.reports
            absorbed.ended |= reply.ended
        for host in by_host.keys() - replies.keys():
            absorbed.reports |= dict.fromkeys(by_host[host], _FAILED)
            absorbed.ended |= by_host[host]
        for key in absorbed.ended:
            self._release(key)
        return absorbed

    def _by_host(self, by_key: Mapping[str, T]) -> dict[int, dict[str, T]]:
        held, by_host = self.held, defaultdict[int, dict[str, T]](dict)
        for key, item in by_key.items():
            by_host[held[key]][key] = item
        return by_host

    def _ask(self, due: Mapping[int, Order], kind: type[R]) -> dict[int, R]:
        """All the hosts have their orders before the first reply is waited for."""
        for host, order in due.items():
            self._channels[host].send(order)
        replies = {}
        for host in due:
            if (reply := self._channels[host].receive(kind)) is None:
                self._lose(host)
            else:
                replies[host] = reply
        return replies

    def _release(self, key: str) -> int:
        self.waiting.discard(key)
        self.drafting.discard(key)
        if (host := self.held.pop(key)) != _LOST:
            self._placement.loads[host] -= 1
        return host

    def _lose(self, host: int) -> None:
        """Its rollouts are scheduled like any others, and fail at their next token."""
        logger.error("Host %d of the rollouts has died, and was replaced.", host)
        for key in [key for key, own in self.held.items() if own == host]:
            self._release(key)
            self.held[key] = _LOST
        self._unsent.pop(host, None)
        self._placement.forget(host)
        self._shares.forget(host)
