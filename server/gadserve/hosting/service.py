"""A host's side of the orders."""

import math
from array import array

import msgspec

from gadserve.hosting.orders import (
    Absorb,
    Absorbed,
    Advance,
    Advanced,
    Arrival,
    Draw,
    Order,
    Planned,
    Prepare,
    Prepared,
    Reply,
)
from gadserve.rollout.host import Host
from gadserve.rollout.messages import RolloutRequest
from gadserve.rollout.plan import Pooled
from gadserve.sampler.columns import unpack

_read_order = msgspec.msgpack.Decoder(Order).decode
_read_rollout = msgspec.msgpack.Decoder(RolloutRequest).decode
_encode = msgspec.msgpack.Encoder().encode


class Service:
    def __init__(self, host: Host) -> None:
        self.host, self._pool = host, Pooled(range(0))
        self._waiting: set[str] = set()

    def answer_encoded(self, order: bytes) -> bytes:
        return _encode(self.answer(_read_order(order)))

    def answer(self, order: Order) -> Reply:
        match order:
            case Prepare():
                return self._prepare(order)
            case Advance(absorb, draw):
                self.host.deadline.set(draw.prices.seconds if draw and draw.prices else math.inf)
                absorbed = self._absorb(absorb) if absorb else None
                return Advanced(absorbed, self._draw(draw) if draw else None)

    def _prepare(self, order: Prepare) -> Prepared:
        host, (least_chance, seconds) = self.host, order.prices
        host.deadline.set(seconds)
        for arrival in order.arrivals:
            self._add(arrival)
        for key in order.left:
            host.remove(key)
            self._waiting.discard(key)
        begun = {key: host.takes_drafts(key) for key in self._waiting if host.ready(key)}
        self._waiting -= begun.keys()
        drafts = {key: draft for key in order.drafting if (draft := host.draft(key, least_chance))}
        accepted = sum(sum(draft.chances) for draft in drafts.values())
        return Prepared(begun, {key: draft.tokens for key, draft in drafts.items()}, accepted)

    def _add(self, arrival: Arrival) -> None:
        request, tokens = _read_rollout(arrival.rollout), array("i", arrival.tokens)
        prompt = tokens[: len(tokens) - len(request.start.prefix)]
        self.host.add(arrival.key, request, prompt, arrival.supplies)
        self._waiting.add(arrival.key)

    def _draw(self, order: Draw) -> Planned:
        if order.renewed:
            self._pool = Pooled(range(*order.places))
        for key, tokens in order.follow.items():
            self.host.follow(key, tokens)
        least_chance = order.prices.least_chance if order.prices else None
        return Planned(*self.host.plan(order.rooms, self._pool, least_chance))

    def _absorb(self, order: Absorb) -> Absorbed:
        results, absorbed = unpack(order.results, order.peeks), Absorbed({}, {})
        for key, count in order.counts.items():
            used, report = self.host.absorb(key, count, results)
            if report:
                absorbed.reports[key] = _encode(report)
            if report and report.ending:
                absorbed.ended[key] = used
                self.host.remove(key)
        return absorbed
