"""Start stock vLLM or gadserve with equal settings, on a free loopback port.

with launch("gadserve", model, ["--max-num-seqs", "32"]) as server:
    print(server.url, server.memory_mb())
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
import psutil

from loadtest.harness.results import RESULTS

Kind = Literal["stock", "gadserve"]

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
HOST = "127.0.0.1"
STOP_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    pid: int | None = None  # Unknown for a server that somebody else started.

    def memory_mb(self) -> float | None:
        """Proportional set size of the process tree, which counts shared pages once."""
        if self.pid is None:
            return None
        total = 0
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    total += process.memory_full_info().pss
        return total / 2**20


@contextmanager
def launch(
    kind: Kind,
    model: str = MODEL,
    flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    timeout: float = 600,
) -> Iterator[Server]:
    """Yield a healthy server, and stop it and all its children afterwards."""
    port = _free_port()
    command, defaults = _command(kind, model)
    log = log or RESULTS / f"{kind}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *command, "--host", HOST, "--port", str(port), *flags],
            env={**defaults, **os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        server = Server(f"http://{HOST}:{port}", process.pid)
        if not _becomes_healthy(server.url, process, timeout):
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-40:])
            raise RuntimeError(f"{kind} did not start. The end of {log}:\n{tail}")
        yield server
    finally:
        _stop(process)


def given_or_launched(
    url: str | None, model: str, flags: Sequence[str], pid: int | None = None
) -> AbstractContextManager[Server]:
    """The gadserve at this URL, or else a new one."""
    return nullcontext(Server(url, pid)) if url else launch("gadserve", model, flags)


def _command(kind: Kind, model: str) -> tuple[list[str], dict[str, str]]:
    if kind == "gadserve":
        return ["gadserve.cli", "serve", model], {}
    from gadserve.integration.defaults import default_env, default_flags

    entry = "vllm.entrypoints.launchers.api_server.entry"
    return [entry, "--model", model, *default_flags(model)], default_env()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _becomes_healthy(url: str, process: subprocess.Popen[bytes], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    with httpx.Client(trust_env=False) as http:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/health").is_success:
                    return True
            time.sleep(0.5)
    return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(STOP_SECONDS)
    with suppress(ProcessLookupError):  # Workers can outlive their parent.
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
