"""A process that forks once for each compile, so that a hang or a crash costs one request.

Run by `sandbox.Sandbox`. It reads its vocabulary from standard input and ends when that closes.
"""

import gc
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import traceback
from collections.abc import Callable

import msgspec

from gadserve import limits
from gadserve.constraint.lightweight import import_xgrammar_lightly
from gadserve.errors import ApiError, LimitExceeded

TOO_LARGE = (
    f"The constraint did not compile within {limits.COMPILE_CPU_SECONDS} s of CPU time and "
    f"{limits.COMPILE_MEMORY_BYTES >> 20} MB. Simplify it."
)
CRASHED = "The grammar compiler failed, through no fault of the request. See the server's log."
_FIELDS = {kind: {"type": kind} for kind in ("string", "integer", "number", "boolean", "array")}
_USUAL: tuple[object, ...] = ({}, {"type": "object", "properties": _FIELDS, "required": ["string"]})


def _answer(connection: socket.socket, work: Callable[[bytes], object]) -> None:
    with open("/proc/self/statm") as statm:
        cap = int(statm.read().split()[0]) * resource.getpagesize() + limits.COMPILE_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CPU, (limits.COMPILE_CPU_SECONDS,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection.sendall(os.getpid().to_bytes(4))
    reply: tuple[str | None, object]
    try:
        reply = (None, work(connection.makefile("rb").read()))
    except ApiError as error:
        reply = (type(error).__name__, str(error))
    except MemoryError:
        reply = (LimitExceeded.__name__, TOO_LARGE)
    connection.sendall(msgspec.msgpack.encode(reply))


def main(path: str) -> None:
    import_xgrammar_lightly()
    from gadserve.constraint.build import Builder
    from gadserve.constraint.spec import SandboxRequest, Spec
    from gadserve.constraint.vocabulary import Vocabulary

    builder = Builder(Vocabulary.deserialised(sys.stdin.buffer.readline()))
    # Each fork inherits what these leave: modules, decoders, and XGrammar's masks of common rules.
    for schema in _USUAL:
        builder.answer(msgspec.msgpack.encode(SandboxRequest(Spec("json", json.dumps(schema)))))
    gc.freeze()
    for ignored in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):  # It must outlast a drain.
        signal.signal(ignored, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen(128)
        print(flush=True)
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
            with server.accept()[0] as connection:
                if os.fork() == 0:
                    log = os.fdopen(os.dup(2), "w", buffering=1)
                    try:
                        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # XGrammar logs its input.
                        _answer(connection, builder.answer)
                    except ConnectionError:
                        pass  # The client has left.
                    except Exception as fault:
                        print(type(fault).__name__, "in the compiler:", file=log)
                        traceback.print_tb(fault.__traceback__, -8, log)
                    finally:
                        os._exit(0)
    shutil.rmtree(os.path.dirname(path), ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
