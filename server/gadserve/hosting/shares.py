"""Each host's share of the device's pool of masks."""

from itertools import accumulate, pairwise


class Shares:
    """They are equal until a host needs more than its own for one step."""

    def __init__(self, capacity: int, hosts: int) -> None:
        self._capacity = capacity
        self._divide([0] * hosts)

    def provide(self, needs: dict[int, int]) -> None:
        """The needs add up to no more than the pool."""
        if any(need > self._sizes[host] for host, need in needs.items()):
            self._divide([needs.get(host, 0) for host in range(len(self._sizes))])

    def take(self, host: int) -> tuple[tuple[int, int], bool]:
        """Return the host's places, and whether they are new to it."""
        is_new = host not in self._told
        self._told.add(host)
        return self._places[host], is_new

    def forget(self, host: int) -> None:
        self._told.discard(host)

    def _divide(self, needs: list[int]) -> None:
        spare = (self._capacity - sum(needs)) // len(needs)
        self._sizes = [need + spare for need in needs]
        self._places = list(pairwise(accumulate(self._sizes, initial=0)))
        self._told: set[int] = set()
