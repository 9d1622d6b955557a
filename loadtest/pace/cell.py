"""One cell: clients in a closed loop on one engine."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from loadtest.pace.engine import SimulatedCore
from loadtest.pace.frontend import Frontend
from loadtest.pace.loads import CASES, Request
from loadtest.pace.recording import Recording

Cases = list[tuple[Request, Recording]]
_numbers = itertools.count()


class Figures(NamedTuple):
    rate: float  # Valid answers a second.
    engine: float  # Seconds of the engine's thread for each token generated.
    own: float  # The part of that which is gadserve's code.
    hosts: float  # Seconds of all our hosts for each token, on other cores.
    idle: float  # The device's share of the time.
    tokens: float  # Generated for each answer.


@dataclass
class Cell:
    """After a first wave, a cohort of answers is timed while the clients keep up the load.

    By Little's law the rate is the clients over the mean time of an answer. The cohort holds each
    case equally often, so two engines are compared on the same work.
    """

    frontend: Frontend
    core: SimulatedCore
    cases: Cases
    clients: int
    beside: Cases = field(default_factory=list)  # For one more client, who is not timed.

    def __post_init__(self) -> None:
        self._cohort = range(self.clients, self.clients + max(self.clients, CASES))
        self._turns = itertools.count()
        self._prompts: dict[str, tuple[Recording, int]] = {}
        self._seconds: list[float] = []
        self._valid = self._tokens = 0
        self._before = Counter[str]()

    async def measure(self) -> Figures:
        frontend, core = self.frontend, self.core
        core.device.runner.lookup = lambda name: self._prompts[name.partition("-")[0]]
        core.compilers.fresh = self.cases[0][0].load.fresh
        clients = [asyncio.create_task(self._timed_client()) for _ in range(self.clients)]
        clients += [asyncio.create_task(self._other_client())] if self.beside else []
        await frontend.settle(frontend.clock.now)
        for turn in itertools.count():
            if len(self._seconds) == len(self._cohort):
                break
            await frontend.step()
            for failed in filter(asyncio.Task.done, clients if turn % 64 == 0 else ()):
                failed.result()
        spent = self._totals()
        spent.subtract(self._before)
        for client in clients:
            client.cancel()
        await frontend.drain()
        return Figures(
            self.clients * self._valid / sum(self._seconds),
            spent["engine"] / spent["tokens"],
            spent["own"] / spent["tokens"],
            spent["hosts"] / spent["tokens"],
            spent["idle"] / spent["seconds"],
            self._tokens / len(self._cohort),
        )

    async def _timed_client(self) -> None:
        api = self.frontend.api
        for turn in self._turns:
            if turn == self._cohort.start:
                self._before = self._totals()
            began, (request, recording) = api.now, self.cases[turn % len(self.cases)]
            text, tokens = await self._ask(request, recording)
            if turn in self._cohort:
                self._seconds.append(api.now - began)
                self._tokens += tokens
                with api.running(False):
                    self._valid += text is not None and request.is_valid(text)

    async def _other_client(self) -> None:
        for request, recording in itertools.cycle(self.beside):
            await self._ask(request, recording)

    async def _ask(self, request: Request, recording: Recording) -> tuple[str | None, int]:
        number = next(_numbers)
        self._prompts[str(number)] = recording, len(request.prompt(number))
        text = await self.frontend.answer(request, str(number), number)
        return text, self.frontend.tokens_by_answer.pop(str(number), 0)

    def _totals(self) -> Counter[str]:
        device = self.core.device
        totals = {
            "seconds": device.clock.now,
            "engine": device.clock.work,
            "own": self.core.account.seconds,
            "hosts": self.core.hosts.clock.work,
            "idle": device.idle_seconds(),
            "tokens": self.frontend.tokens,
        }
        return Counter(totals)
