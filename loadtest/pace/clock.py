"""Simulated time. It passes while the host's real code runs, and while the host waits."""

import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any


class _CpuTime:
    """This thread's, with that of the work which was only counted."""

    skipped = 0.0

    def __call__(self) -> float:
        return time.thread_time() + self.skipped


cpu_time = _CpuTime()


class Clock:
    """The time of one thread. `price` is 1, or 0 for a host that costs nothing."""

    def __init__(self, read: Callable[[], float] = cpu_time) -> None:
        self.price, self.worked = 1.0, 0.0
        self._read, self._now = read, 0.0
        self._mark: float | None = None  # When it was last read, if it is running.

    @property
    def now(self) -> float:
        self._run(self.is_running)
        return self._now

    @property
    def work(self) -> float:
        """The seconds of real code so far."""
        self._run(self.is_running)
        return self.worked

    @property
    def is_running(self) -> bool:
        return self._mark is not None

    def glimpse(self) -> float:
        """As `work`, but safe in a signal handler."""
        return self.worked + (0 if self._mark is None else self._read() - self._mark)

    def set(self, moment: float) -> None:
        self._now = moment

    def wait_until(self, moment: float) -> None:
        self._now = max(self.now, moment)

    def charge(self, seconds: float) -> None:
        self.worked += seconds
        self._now += seconds * self.price

    @contextmanager
    def running(self, runs: bool = True) -> Iterator[None]:
        ran = self.is_running
        self._run(runs)
        try:
            yield
        finally:
            self._run(ran)

    def _run(self, runs: bool) -> None:
        moment = self._read()
        if self._mark is not None:
            self.charge(moment - self._mark)
        self._mark = moment if runs else None


class _Later(Future[Any]):
    def __init__(self, clock: Clock, moment: float) -> None:
        super().__init__()
        self._clock, self._moment = clock, moment

    def done(self) -> bool:
        return self._clock.now >= self._moment


class Compilers:
    """Stands for a pool of threads, each with a core of its own: a compile only delays its request.

    With `fresh`, a grammar takes as long as it did at first, though XGrammar now remembers it.
    """

    def __init__(self, clock: Clock, grammar_of: Callable[..., Hashable]) -> None:
        self._clock, self._grammar_of, self.fresh = clock, grammar_of, False
        self._first: dict[Hashable, float] = {}

    def submit(self, job: Callable[..., Any], *args: Any) -> Future[Any]:
        with self._clock.running(False):
            began = time.process_time()
            result = job(*args)
            seconds = time.process_time() - began
            first = self._first.setdefault(self._grammar_of(*args), seconds)
        delay = (first if self.fresh else seconds) * self._clock.price
        future = _Later(self._clock, self._clock.now + delay)
        future.set_result(result)
        return future


class Helpers:
    """Stands for the threads among which the masks of a large batch are shared."""

    THREADS = 8

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def submit(self, job: Callable[..., Any], *args: Any) -> Future[Any]:
        with self._clock.running(False):
            began, future = cpu_time(), Future[Any]()
            future.set_result(job(*args))
            self._clock.charge((cpu_time() - began) / self.THREADS)
        return future
