"""Wait for another thread or process."""

import time

_PATIENCE = 120


def wait_until(holds, seconds=_PATIENCE):
    """Return what `holds` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
