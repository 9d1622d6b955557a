"""Keep large buffers out of the heap, in the processes through which a large `context` passes.

glibc raises its threshold for mapping a block up to 32 MB as such blocks are freed. The copies of a
source would then lie in the heap, where small objects fence them in and none is given back.
"""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The parameters of `mallopt`.


def map_large_buffers() -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 1 << 19)
        mallopt(_TRIM_THRESHOLD, 16 << 20)  # Setting the other has stopped this one from rising.
