"""How much of the engine's time is spent in gadserve's code, and not in vLLM's."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import gadserve
import vllm

from loadtest.pace.clock import Clock

_OURS, _THEIRS = (str(Path(package.__file__ or "").parent) for package in (gadserve, vllm))
_INTERVAL = 0.0005


class Account:
    """It samples the stack. A library's time counts for whichever of the two called it."""

    def __init__(self, clock: Clock) -> None:
        self.seconds, self._clock, self._sampled = 0.0, clock, 0.0

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._sampled = self._clock.glimpse()
        usual = signal.signal(signal.SIGALRM, self._sample)
        signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, usual)

    def _sample(self, number: int, frame: FrameType | None) -> None:
        if self._clock.is_running:
            before, self._sampled = self._sampled, self._clock.glimpse()
            self.charge(frame, self._sampled - before)

    def charge(self, frame: FrameType | None, seconds: float) -> None:
        while frame and not frame.f_code.co_filename.startswith((_OURS, _THEIRS)):
            frame = frame.f_back
        if frame and frame.f_code.co_filename.startswith(_OURS):
            self.seconds += seconds
