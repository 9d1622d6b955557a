"""A plain dict as a bounded record of what is recent. Reading it costs nothing extra."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def remember(recent: dict[K, T], key: K, item: T, most: int) -> None:
    """Make the item the newest. Past `most` items, the oldest goes."""
    recent.pop(key, None)
    recent[key] = item
    if len(recent) > most:
        del recent[next(iter(recent))]


def renewed(recent: dict[K, T], key: K, new: Callable[[], T], most: int) -> T:
    """Return the key's item, or a new one, and make it the newest."""
    item = recent[key] if key in recent else new()
    remember(recent, key, item, most)
    return item
