"""Which host a rollout goes to, and what must be sent with it."""

from collections import OrderedDict
from dataclasses import dataclass, field

from cachetools import LRUCache

from gadserve import limits
from gadserve.hosting.orders import Parcel
from gadserve.rollout.messages import Supplies

_REMEMBERED = 16_384
_LIGHT_LOAD = 4  # Rollouts. Up to here a host is as quick as an empty one, and it learns sooner.
_SLACK = 1.1  # A host is full at this times the mean load, and a light load more.
_ENTRY_BYTES = 1_000


@dataclass
class _Stored:
    parts: list[bytes]
    holders: set[int] = field(default_factory=set)  # The hosts that were sent it.

    def memory(self) -> int:
        return min(sum(map(len, self.parts)) + _ENTRY_BYTES, limits.INDEX_BYTES)


class Placement:
    """A search stays on one host, whose learned values it has judged against its prompt.

    A grammar stays on few, so that they learn from all its requests, and spreads as they fill.
    """

    def __init__(self, hosts: int) -> None:
        self.loads = [0] * hosts  # The rollouts that each holds.
        self._arrivals = [0] * hosts  # Those of them that are new in this step, and cost the most.
        self._searches: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._stored: LRUCache[str, _Stored] = LRUCache(limits.INDEX_BYTES, _Stored.memory)

    def place(self, parcel: Parcel) -> tuple[int, Supplies]:
        if len(self.loads) == 1:
            return 0, parcel.supplies
        for key, parts in parcel.supplies.items():
            self._stored[key] = _Stored(parts)
        known = {key: stored for key in parcel.needs if (stored := self._stored.get(key))}
        host = self._host_of(parcel, known.get(parcel.needs[0]))
        self._arrivals[host] += 1
        lacking = {key: stored for key, stored in known.items() if host not in stored.holders}
        for stored in lacking.values():
            stored.holders.add(host)
        return host, parcel.supplies | {key: stored.parts for key, stored in lacking.items()}

    def begin_step(self) -> None:
        self._arrivals = [0] * len(self.loads)

    def forget(self, host: int) -> None:
        """The host was replaced, and holds nothing."""
        for stored in self._stored.values():
            stored.holders.discard(host)

    def _host_of(self, parcel: Parcel, grammar: _Stored | None) -> int:
        search = (parcel.request, parcel.needs[0])
        if (host := self._searches.pop(search, None)) is None:
            host = self._with_room(grammar.holders if grammar else set())
        self._searches[search] = host
        if len(self._searches) > _REMEMBERED:
            self._searches.popitem(last=False)
        return host

    def _with_room(self, holders: set[int]) -> int:
        loads = self.loads
        if light := [host for host in holders if loads[host] < _LIGHT_LOAD]:
            return min(light)
        full = _SLACK * sum(loads) / len(loads) + _LIGHT_LOAD
        with_room = [host for host in range(len(loads)) if loads[host] < full]
        chosen = holders.intersection(with_room) or with_room
        return min(chosen, key=lambda host: (self._arrivals[host], loads[host]))
