"""A second port for a server, which a test can shut without stopping that server."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, url):
        self._target = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._port, self._sockets = 0, []
        self.open()
        self.url = f"http://127.0.0.1:{self._port}"

    def open(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def close(self):
        while self._sockets:
            with self._sockets.pop(0) as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection(self._target)]
                self._sockets += ends
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=_copy, args=direction, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
