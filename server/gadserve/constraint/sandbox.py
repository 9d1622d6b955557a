"""Compile in another process, off the event loop and off the engine's step."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from typing import Any

import msgspec

from gadserve import errors, limits
from gadserve.constraint.spans import Spans
from gadserve.constraint.spec import Built, Spec
from gadserve.constraint.vocabulary import Vocabulary

_QUICK_SECONDS = 0.25  # A job that takes longer gives way to the model and to newer jobs.
_AT_ONCE = 8


class Job(msgspec.Struct):
    task: Spec | bytes  # A constraint to build, or a program to test the texts against.
    spans: dict[str, Spans] = {}
    texts: list[bytes] = []


class Sandbox:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._process: asyncio.subprocess.Process | None = None
        self._path = ""
        self._starting = asyncio.Lock()
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def build(self, spec: Spec) -> Built:
        return msgspec.convert(await self._run(Job(spec)), Built)

    async def admits(
        self, built: Built, spans: dict[str, Spans], texts: list[bytes]
    ) -> list[tuple[bool, bool]]:
        results = await self._run(Job(built.program, spans, texts))
        return [(fits, passes) for fits, passes in results]

    async def start(self) -> None:
        async with self._starting:
            if self._process and self._process.returncode is None:
                return
            self._path = os.path.join(tempfile.mkdtemp(prefix="gadserve-"), "compile")
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "gadserve.constraint.sandbox_server", self._path),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "LD_PRELOAD": ""},
            )
            assert process.stdin and process.stdout
            setup = (self._vocabulary.info.serialize_json(), self._vocabulary.special)
            process.stdin.write(msgspec.json.encode(setup) + b"\n")
            if not await process.stdout.readline():
                raise errors.Unavailable("The grammar compiler did not start. See the log.")

    async def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            await self._process.wait()

    async def _run(self, job: Job) -> Any:
        await self.start()
        reply = b""
        async with self._room:
            with contextlib.suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(limits.COMPILE_SECONDS):
                    reply = await self._exchange(msgspec.msgpack.encode(job))
        try:
            error, result = msgspec.msgpack.decode(reply)
        except msgspec.DecodeError:
            raise errors.LimitExceeded(
                f"The constraint did not compile within {limits.COMPILE_CPU_SECONDS} s of CPU "
                f"time and {limits.COMPILE_MEMORY_BYTES >> 20} MB. Simplify it."
            ) from None
        if error:
            raise getattr(errors, error)(result)
        return result

    async def _exchange(self, request: bytes) -> bytes:
        reader, writer = await asyncio.open_unix_connection(self._path)
        with contextlib.closing(writer):
            child = int.from_bytes(await reader.readexactly(4))
            slow = asyncio.get_running_loop().call_later(_QUICK_SECONDS, _demote, child)
            try:
                writer.write(request)
                writer.write_eof()
                return await reader.read()
            except asyncio.CancelledError:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                raise
            finally:
                slow.cancel()


def _demote(child: int) -> None:
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, child, 10)
