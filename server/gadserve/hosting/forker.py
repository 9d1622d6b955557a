"""A process that builds a vocabulary's tables once, and forks a host for each socket it is sent.

Run by `channels.Forker`. Its standard input is a socket, and it ends when that closes.
"""

import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from gadserve.constraint.lightweight import import_xgrammar_lightly
from gadserve.heap import collect_seldom, map_large_buffers


def _serve(
    connection: Connection, answer: Callable[[bytes], bytes], idle: Callable[[], bool]
) -> None:
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                connection.send_bytes(answer(connection.recv_bytes()))
                while idle() and not connection.poll():
                    pass
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def main() -> None:
    for ignored in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):  # It must outlast a drain.
        signal.signal(ignored, signal.SIG_IGN)
    import_xgrammar_lightly()
    from gadserve.constraint.vocabulary import Vocabulary
    from gadserve.hosting.service import Service
    from gadserve.rollout.host import Host

    engine = socket.socket(fileno=0)
    with engine.makefile("rb") as stream:
        service = Service(Host(Vocabulary.deserialised(stream.readline())))
    map_large_buffers()
    collect_seldom(makes_cycles=False)
    gc.freeze()
    engine.sendall(b".")
    while sockets := socket.recv_fds(engine, 1, 1)[1]:
        with Connection(sockets[0]) as connection:
            if os.fork() == 0:
                engine.close()
                _serve(connection, service.answer_encoded, service.host.survey)


if __name__ == "__main__":
    main()
