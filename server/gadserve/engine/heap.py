"""Give a CPU worker's freed memory back to the system.

oneDNN keeps a kernel for each batch size that it has seen lately. Those small, long-lived blocks
split the holes that activations leave in glibc's heap, so the heap keeps growing, and glibc
returns only its top unless it is asked.
"""

import ctypes
import threading
import time

_SECONDS = 30  # A trim and the page faults after it cost about 0.1 s.


def keep_trimmed() -> None:
    trim = ctypes.CDLL(None).malloc_trim

    def loop() -> None:
        while True:
            time.sleep(_SECONDS)
            trim(0)

    threading.Thread(target=loop, name="gadserve-trim", daemon=True).start()
