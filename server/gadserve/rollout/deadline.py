"""How long a host may spend on guesses before the device would wait for it."""

import math
import time
from collections.abc import Callable


class Deadline:
    """A host has one, which each order sets anew."""

    def __init__(self) -> None:
        self.clock: Callable[[], float] = time.perf_counter
        self._moment = math.inf

    def set(self, seconds: float) -> None:
        self._moment = self.clock() + seconds

    def has_passed(self) -> bool:
        return self.clock() > self._moment
