"""Compile in another process, off the event loop and off the engine's step."""

import asyncio
import contextlib
import os
import sys
import tempfile
from typing import Any

import msgspec
import psutil

from gadserve import errors, limits
from gadserve.constraint.spans import Spans
from gadserve.constraint.spec import Built, SandboxRequest, Spec
from gadserve.constraint.vocabulary import Vocabulary

_QUICK_SECONDS = 0.25  # Of CPU time.
_BUSY = "Too many new constraints are being compiled. Send the request again shortly."


class Sandbox:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._process: asyncio.subprocess.Process | None = None
        self._path = ""
        self._starting = asyncio.Lock()
        self._quick = asyncio.Semaphore(limits.QUICK_COMPILES)
        self._slow = asyncio.Semaphore(limits.SLOW_COMPILES)
        self._jobs = 0

    async def build(self, spec: Spec) -> Built:
        return msgspec.convert(await self._run(SandboxRequest(spec)), Built)

    async def admits(
        self, built: Built, spans: dict[str, Spans], texts: list[bytes]
    ) -> list[tuple[bool, bool]]:
        results = await self._run(SandboxRequest(built.program, spans, texts))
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

    async def _run(self, request: SandboxRequest) -> Any:
        if self._jobs >= limits.COMPILES_WAITING:
            raise errors.Unavailable(_BUSY)
        self._jobs, reply = self._jobs + 1, b""
        try:
            await self.start()
            with contextlib.suppress(TimeoutError, ConnectionError):
                reply = await self._exchange(msgspec.msgpack.encode(request))
            error, result = msgspec.msgpack.decode(reply)
        except msgspec.DecodeError:
            raise errors.LimitExceeded(
                f"The constraint did not compile within {limits.COMPILE_CPU_SECONDS} s of CPU "
                f"time and {limits.COMPILE_MEMORY_BYTES >> 20} MB. Simplify it."
            ) from None
        finally:
            self._jobs -= 1
        if error:
            raise getattr(errors, error)(result)
        return result

    async def _exchange(self, request: bytes) -> bytes:
        async with contextlib.AsyncExitStack() as stack:
            # A slow request moves to a lane of its own, so that it holds up no quick one.
            lane = await stack.enter_async_context(contextlib.AsyncExitStack())
            await lane.enter_async_context(self._quick)
            await stack.enter_async_context(asyncio.timeout(limits.COMPILE_SECONDS))
            reader, writer = await asyncio.open_unix_connection(self._path)
            stack.callback(writer.close)
            child = psutil.Process(int.from_bytes(await reader.readexactly(4)))
            stack.callback(_end, child)
            writer.write(request)
            writer.write_eof()
            reading = asyncio.create_task(reader.read())
            stack.callback(reading.cancel)
            with contextlib.suppress(psutil.NoSuchProcess):
                while (await asyncio.wait([reading], timeout=limits.YIELD_CPU_SECONDS / 2))[1]:
                    used = sum(child.cpu_times()[:2])
                    if used > limits.YIELD_CPU_SECONDS:
                        child.nice(max(child.nice(), 10))
                    if used > _QUICK_SECONDS:
                        if self._slow.locked():
                            raise errors.Unavailable(_BUSY)
                        await lane.aclose()
                        await lane.enter_async_context(self._slow)
                        break
            return await reading


def _end(child: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        child.kill()
