"""The memory settings of our long-lived processes."""

import ctypes
import gc

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The parameters of `mallopt`.


def collect_seldom(makes_cycles: bool = True) -> None:
    """A step makes hundreds of objects that die with it. Collected every 700, as is usual, they
    would be looked at several times. A collection of far more would outlast a GPU's step, as a
    full one does. A process that leaves next to no cycles behind seldom needs that."""
    gc.set_threshold(2_000, 3, 40 if makes_cycles else 400)


def map_large_buffers() -> None:
    """Keep the copies of a large `context` out of the heap, where small objects fence them in.

    glibc would raise its threshold for mapping a block up to 32 MB as such blocks are freed.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 1 << 19)
        mallopt(_TRIM_THRESHOLD, 16 << 20)  # Setting the other has stopped this one from rising.
