"""The engine's side: it deals a step's work out to the hosts, and joins what they reply."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from gadserve.hosting.channels import Channel
from gadserve.hosting.orders import (
    Absorb,
    Absorbed,
    Advance,
    Advanced,
    Arrival,
    Draw,
    Order,
    Parcel,
    Planned,
    Prepare,
    Prepared,
    Prices,
    Reply,
)
from gadserve.hosting.placement import Placement
from gadserve.hosting.shares import Shares
from gadserve.rollout.messages import End, Ending, Report
from gadserve.rollout.plan import Outlook, Plan, masks_needed, pool_size
from gadserve.sampler.columns import Columns, split_results

logger = logging.getLogger("vllm.gadserve")

R = TypeVar("R", bound=Reply)
T = TypeVar("T")

_FAILED = msgspec.msgpack.encode(Report([], Ending(End.FAILED)))
_NO_DRAFTS = Prices()
_LOST = -1  # In the place of a host that has died.


class Dealt(NamedTuple):
    """A step's plan, and each host's part of its rows."""

    plan: Plan
    rows: dict[int, Columns]


class Results(NamedTuple):
    """What came of a step."""

    dealt: Dealt
    drawn: bytes  # The sampler's results for its rows.
    counts: Mapping[str, int]  # The tokens that each rollout got.


class Wanted(NamedTuple):
    """The rows that a step needs."""

    rooms: Mapping[str, int]  # The rollouts that draw, with the room for their drafts.
    follow: Mapping[str, list[int]] = {}  # vLLM's own drafts.
    prices: Prices | None = None  # With them, the plan has sequels.


class Hosts:
    """They work on one order at a time. A host that dies fails its own rollouts alone."""

    def __init__(self, channels: Sequence[Channel], most_requests: int) -> None:
        self._channels, self._placement = channels, Placement(len(channels))
        self._shares = Shares(pool_size(most_requests), len(channels))
        self._unsent: dict[int, Prepare] = defaultdict(Prepare)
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
        self, drafting: Iterable[str] = (), prices: Prices = _NO_DRAFTS
    ) -> tuple[dict[str, list[int]], float]:
        """Begin the rollouts whose grammars have loaded.

        Return the drafts that were asked for, and how many of their tokens should be accepted.
        """
        due, self._unsent = self._unsent, defaultdict(Prepare)
        self._placement.begin_step()
        for key in drafting:
            due[self.held[key]].drafting.append(key)
        for host in {*due, *map(self.held.__getitem__, self.waiting)}:
            due[host].prices = prices
        drafts, accepted = dict[str, list[int]](), 0.0
        self._send(due)
        for prepared in self._receive(due, Prepared).values():
            self.waiting -= prepared.begun.keys()
            self.drafting.update(key for key, takes in prepared.begun.items() if takes)
            drafts |= prepared.drafts
            accepted += prepared.accepted
        return drafts, accepted

    def advance(
        self, results: Results | None, wanted: Wanted | None
    ) -> Callable[[], tuple[Absorbed, Dealt]]:
        """Set the hosts to take in one step and plan the next. The function returned waits."""
        counts = self._by_host(results.counts) if results else {}
        absorbs = _absorbs(results, counts) if results else {}
        draws = self._draws(wanted) if wanted else {}
        due = {host: Advance(absorbs.get(host), draws.get(host)) for host in {*absorbs, *draws}}
        self._send(due)

        def wait() -> tuple[Absorbed, Dealt]:
            replies = self._receive(due, Advanced)
            absorbed = {host: each.absorbed for host, each in replies.items() if each.absorbed}
            planned = {host: each.planned for host, each in replies.items() if each.planned}
            return self._joined(absorbed, counts), self._dealt(planned)

        return wait

    def _draws(self, wanted: Wanted) -> dict[int, Draw]:
        by_host, followed = self._by_host(wanted.rooms), self._by_host(wanted.follow)
        by_host.pop(_LOST, None)
        self._shares.provide({host: masks_needed(own.values()) for host, own in by_host.items()})
        self.outlooks = {}
        return {
            host: Draw(own, followed[host], wanted.prices, *self._shares.take(host))
            for host, own in by_host.items()
        }

    def _dealt(self, replies: Mapping[int, Planned]) -> Dealt:
        for planned in replies.values():
            self.outlooks |= planned.outlooks
        plan = Plan.joined([planned.plan for planned in replies.values()])
        return Dealt(plan, {host: planned.plan.rows for host, planned in replies.items()})

    def _joined(
        self, replies: Mapping[int, Absorbed], counts: Mapping[int, dict[str, int]]
    ) -> Absorbed:
        absorbed = Absorbed({}, {})
        for reply in replies.values():
            absorbed.reports |= reply.reports
            absorbed.ended |= reply.ended
        for host in counts.keys() - replies.keys():
            absorbed.reports |= dict.fromkeys(counts[host], _FAILED)
            absorbed.ended |= counts[host]
        for key in absorbed.ended:
            self._release(key)
        return absorbed

    def _by_host(self, by_key: Mapping[str, T]) -> dict[int, dict[str, T]]:
        held, by_host = self.held, defaultdict[int, dict[str, T]](dict)
        for key, item in by_key.items():
            by_host[held[key]][key] = item
        return by_host

    def _send(self, due: Mapping[int, Order]) -> None:
        for host, order in due.items():
            self._channels[host].send(order)

    def _receive(self, hosts: Iterable[int], kind: type[R]) -> dict[int, R]:
        replies = {}
        for host in hosts:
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


def _absorbs(results: Results, counts: Mapping[int, dict[str, int]]) -> dict[int, Absorb]:
    rows = results.dealt.rows
    parts = zip(rows, split_results(results.drawn, rows.values()), strict=True)
    return {host: Absorb(counts[host], *part) for host, part in parts if host in counts}
