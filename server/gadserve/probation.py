"""A cache in which what is asked for only once takes little room and evicts nothing else."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

_NEW_SHARE = 16  # New entries have this small a part of the room.
_REMEMBERED = 16_384  # Keys.


class ProbationCache(Generic[T]):
    """An entry joins the established ones when it has had to be made a second time."""

    def __init__(self, room: int, memory: Callable[[T], int]) -> None:
        self._memory = memory
        self._new: LRUCache[Hashable, T] = LRUCache(room // _NEW_SHARE, memory)
        rest = room - room // _NEW_SHARE
        self._established: LRUCache[Hashable, T] = LRUCache(rest, lambda e: min(memory(e), rest))
        self._made: LRUCache[int, None] = LRUCache(_REMEMBERED)

    @property
    def size(self) -> float:
        return self._new.currsize + self._established.currsize

    def get(self, key: Hashable) -> T | None:
        return self._established.get(key) if key in self._established else self._new.get(key)

    def put(self, key: Hashable, entry: T, is_slow: bool = False) -> T:
        """An entry that is slow to make is established at once."""
        is_new = not (is_slow or hash(key) in self._made)
        is_new = is_new and self._memory(entry) <= self._new.maxsize
        (self._new if is_new else self._established)[key] = entry
        self._made[hash(key)] = None
        return entry

    def measure_again(self, key: Hashable) -> None:
        """For an entry that has grown. One that outgrows the new ones' room is established."""
        if (entry := self.get(key)) is None:
            return
        is_new = self._new.pop(key, None) is not None and self._memory(entry) <= self._new.maxsize
        (self._new if is_new else self._established)[key] = entry
