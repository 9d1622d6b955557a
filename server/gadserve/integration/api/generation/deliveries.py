"""Which rollout carries a grammar or an index to its engine, so that each travels once."""

import itertools
from collections.abc import Iterator

from cachetools import LRUCache

_REMEMBERED = 8192


class Deliveries:
    def __init__(self) -> None:
        self._latest: LRUCache[tuple[int | None, str], int] = LRUCache(_REMEMBERED)
        self._numbers = itertools.count()

    def attempts(self, engine: int | None, needed: set[str]) -> Iterator[set[str]]:
        """Yield what to carry, and again each time that the engine reports something missing.

        An engine may have evicted what it was sent. The first rollout to learn of it sends it
        again, and the others rely on that. The last attempt relies on nothing.
        """
        relied_on: dict[str, int | None] = dict.fromkeys(needed)
        for _ in range(2):
            carried = {key for key in needed if self._latest.get((engine, key)) == relied_on[key]}
            self._latest.update({(engine, key): next(self._numbers) for key in carried})
            relied_on = {key: self._latest.get((engine, key)) for key in needed}
            yield carried
        yield needed
