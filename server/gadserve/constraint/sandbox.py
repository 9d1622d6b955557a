"""Compile and index in another process, off the event loop and off the engine's step."""

import asyncio
import contextlib
import logging
import os
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import msgspec
import psutil

from gadserve import errors, limits
from gadserve.constraint.sandbox_server import CRASHED, TOO_LARGE
from gadserve.constraint.spec import Built, SandboxRequest, Spec, Trial
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.index.format import Index, Origins

logger = logging.getLogger("vllm.gadserve")

_TRIES = 2
_QUICK_SECONDS = 0.25  # Of CPU time.
_NOT_INDEXED = "The server was too busy to index the context in time. Send the request again."
_BUSY = "Too many new constraints are being compiled. Send the request again shortly."


class Sandbox:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._process: asyncio.subprocess.Process | None = None
        self._path = ""
        self._starting = asyncio.Lock()
        self._quick = asyncio.Semaphore(limits.QUICK_COMPILES)
        self._slow = asyncio.Semaphore(limits.SLOW_COMPILES)
        self._waiting = 0

    async def build(self, spec: Spec) -> Built:
        return msgspec.convert(await self._run(SandboxRequest(spec)), Built)

    async def admits(self, trial: Trial) -> list[tuple[bool, bool]]:
        return [(fits, passes) for fits, passes in await self._run(SandboxRequest(trial=trial))]

    async def index(self, source: bytes) -> tuple[Index, Origins]:
        try:
            index, origins = await self._run(SandboxRequest(source=source))
        except errors.LimitExceeded:  # A source within the limits fails only for want of a core.
            raise errors.Unavailable(_NOT_INDEXED) from None
        return Index(*index), Origins(*origins)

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
            process.stdin.write(self._vocabulary.serialised())
            if not await process.stdout.readline():
                raise errors.Unavailable("The grammar compiler did not start. See the log.")

    async def close(self) -> None:
        await _close(self._process)

    async def _run(self, request: SandboxRequest) -> Any:
        if self._waiting >= limits.COMPILES_WAITING:
            raise errors.Unavailable(_BUSY)
        self._waiting += 1
        try:
            error, result = await self._reply(msgspec.msgpack.encode(request))
        finally:
            self._waiting -= 1
        if error:
            raise getattr(errors, error)(result)
        return result

    async def _reply(self, request: bytes) -> Any:
        """A fork that ends with no reply has passed a limit, or else the fault is ours."""
        for _ in range(_TRIES):
            await self.start()
            usage = _Usage()
            try:
                return msgspec.msgpack.decode(await self._exchange(request, usage))
            except TimeoutError:
                raise errors.LimitExceeded(TOO_LARGE) from None
            except (msgspec.DecodeError, OSError, EOFError, psutil.NoSuchProcess):
                if usage.is_at_a_limit:
                    raise errors.LimitExceeded(TOO_LARGE) from None
                logger.warning("A compile ended with no reply.")
        raise errors.CompilerFailed(CRASHED)

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        process = self._process
        try:
            return await asyncio.open_unix_connection(self._path)
        except (FileNotFoundError, ConnectionRefusedError):  # A cleaner of /tmp may remove it.
            await _close(process)
            raise

    async def _exchange(self, request: bytes, usage: "_Usage") -> bytes:
        async with contextlib.AsyncExitStack() as stack:
            # A slow request moves to a lane of its own, so that it holds up no quick one.
            lane = await stack.enter_async_context(contextlib.AsyncExitStack())
            await lane.enter_async_context(self._quick)
            await stack.enter_async_context(asyncio.timeout(limits.COMPILE_SECONDS))
            reader, writer = await self._connect()
            stack.callback(writer.close)
            child = psutil.Process(int.from_bytes(await reader.readexactly(4)))
            stack.callback(_end, child)
            writer.write(request)
            writer.write_eof()
            reading = asyncio.create_task(reader.read())
            stack.callback(reading.cancel)
            is_quick = True
            with contextlib.suppress(psutil.NoSuchProcess):
                while (await asyncio.wait([reading], timeout=limits.YIELD_CPU_SECONDS / 2))[1]:
                    usage.read(child)
                    if usage.seconds > limits.YIELD_CPU_SECONDS:
                        child.nice(max(child.nice(), 10))
                    if is_quick and usage.seconds > _QUICK_SECONDS:
                        if self._slow.locked():
                            raise errors.Unavailable(_BUSY)
                        await lane.aclose()
                        await lane.enter_async_context(self._slow)
                        is_quick = False
            return await reading


@dataclass
class _Usage:
    """What a fork was last seen to use. The kernel ends one at its limits, with no word."""

    seconds: float = 0.0
    memory: int = 0

    def read(self, child: psutil.Process) -> None:
        self.seconds = max(self.seconds, sum(child.cpu_times()[:2]))
        self.memory = max(self.memory, child.memory_info().rss)

    @property
    def is_at_a_limit(self) -> bool:
        # An array that doubles is refused long before the memory in use reaches the limit.
        is_large = self.memory > limits.COMPILE_MEMORY_BYTES / 4
        return is_large or self.seconds > 0.9 * limits.COMPILE_CPU_SECONDS


async def _close(process: asyncio.subprocess.Process | None) -> None:
    if process and process.stdin:
        process.stdin.close()
        await process.wait()


def _end(child: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        child.kill()
