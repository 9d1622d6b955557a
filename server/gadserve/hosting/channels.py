"""The engine's way to one host, which is within its own process or in another."""

import os
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Protocol, TypeVar

import msgspec

from gadserve.constraint.vocabulary import Vocabulary
from gadserve.hosting.orders import Order, Reply
from gadserve.hosting.service import Service
from gadserve.rollout.host import Host

R = TypeVar("R", bound=Reply)


class Channel(Protocol):
    """Each order is followed by its reply. If the host has died, `receive` returns None."""

    def send(self, order: Order) -> None: ...

    def receive(self, kind: type[R]) -> R | None: ...


class Within:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._service = Service(Host(vocabulary))

    def send(self, order: Order) -> None:
        self._reply = self._service.answer(order)

    def receive(self, kind: type[R]) -> R:
        assert isinstance(self._reply, kind)
        return self._reply


class Forker:
    """The process that hosts are forked from. All of them end when the engine does."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "gadserve.hosting.forker"],
                stdin=theirs.fileno(),
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "LD_PRELOAD": ""},
            )
        self._socket.sendall(vocabulary.serialised())
        if not self._socket.recv(1):
            raise RuntimeError("The hosts of rollouts did not start. See the log.")

    def fork(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno()])
        return Connection(ours.detach())


class Beside:
    """A host that has died is replaced by an empty one."""

    def __init__(self, forker: Forker) -> None:
        self._forker, self._connection = forker, forker.fork()

    def send(self, order: Order) -> None:
        try:
            self._connection.send_bytes(msgspec.msgpack.encode(order))
        except OSError:
            self._connection.close()  # `receive` reports it.

    def receive(self, kind: type[R]) -> R | None:
        try:
            return msgspec.msgpack.decode(self._connection.recv_bytes(), type=kind)
        except (OSError, EOFError):
            self._connection = self._forker.fork()
            return None


def open_channels(vocabulary: Vocabulary, processes: int) -> list[Channel]:
    if not processes:
        return [Within(vocabulary)]
    forker = Forker(vocabulary)
    return [Beside(forker) for _ in range(processes)]
