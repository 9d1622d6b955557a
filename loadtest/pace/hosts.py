"""Our hosts, each as if in a process with a core of its own. Orders and replies are encoded."""

from functools import cache
from typing import Any

import msgspec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.hosting.channels import Channel, R
from gadserve.hosting.orders import Order
from gadserve.hosting.service import Service
from gadserve.rollout.host import Host

from loadtest.pace.clock import Clock, Compilers, Helpers

_CALL_SECONDS = 10e-6  # To write a message to a socket, or to read one.
_WAKING_SECONDS = 50e-6  # From then until its reader runs.


class Processes:
    """One clock serves them all in turn. A host's idle work is made up at its next order."""

    engine: Clock

    def __init__(self) -> None:
        self.clock = Clock()
        self.compilers = Compilers(self.clock, lambda program, *_: program)

    def open(self, vocabulary: Vocabulary, processes: int) -> list[Channel]:
        # Hosts would compile a schema side by side, so here one does it for all.
        vocabulary.compile = cache(vocabulary.compile)  # type: ignore[method-assign]
        return [_Process(self, vocabulary) for _ in range(Helpers.THREADS)]


class _Process:
    def __init__(self, processes: Processes, vocabulary: Vocabulary) -> None:
        host: Any = Host(vocabulary)
        host._loader = host._slow_loader = processes.compilers
        host.deadline.clock = lambda: processes.clock.now
        self._processes, self._service = processes, Service(host)
        self._replied = 0.0

    def send(self, order: Order) -> None:
        engine, own = self._processes.engine, self._processes.clock
        encoded = msgspec.msgpack.encode(order)
        engine.charge(_CALL_SECONDS)
        with engine.running(False):
            own.price = engine.price
            arrival = engine.now + _WAKING_SECONDS * own.price
            own.set(self._replied)
            with own.running():
                while own.now < arrival and self._service.host.survey():
                    pass
                own.wait_until(arrival)
                self._reply = self._service.answer_encoded(encoded)
            own.charge(2 * _CALL_SECONDS)
            self._replied = own.now + _WAKING_SECONDS * own.price

    def receive(self, kind: type[R]) -> R:
        self._processes.engine.wait_until(self._replied)
        self._processes.engine.charge(_CALL_SECONDS)
        return msgspec.msgpack.decode(self._reply, type=kind)
