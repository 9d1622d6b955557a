"""Many clients with mixed requests for a long time, a tenth of them bad or hung up on.

    python -m loadtest.soak --minutes 20 --clients 64        # starts its own gadserve
    python -m loadtest.soak --url http://localhost:8000 --pid 1234

One request in 100 is a case of `loadtest.isolation`, with a new source of megabytes.

Exits with 1 on a fault: a 5xx, no response, an invalid or falsely cited 200, a bad request that
was served, a sound one that got a 400, or memory that still grows in the second half of the run.
Faults, with their requests, and memory readings are appended to --out as they happen.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from statistics import fmean, median

from tqdm import tqdm

from loadtest.harness import options
from loadtest.harness.client import NO_RESPONSE, Client, Reply, connect
from loadtest.harness.data import Json
from loadtest.harness.results import Store, table
from loadtest.harness.servers import Server, given_or_launched
from loadtest.soak.traffic import Traffic
from loadtest.tasks.case import Case
from loadtest.tasks.large import HEAVY

BAD_SHARE = DISCONNECT_SHARE = 0.05
HEAVY_SHARE = 0.01
READINGS = 20
SAMPLES = 7  # For a reading, which is their mean: memory swings with the size of a batch.
UNANSWERED = ("checks_failed", "length", "budget_exhausted")


def fault_of(reply: Reply, case: Case | None) -> str | None:
    """Say what is wrong with a reply to this case, or to a bad request if there is none."""
    if reply.status == NO_RESPONSE or reply.status >= 500:
        return "5xx" if reply.status else "no response"
    if case is None:
        return "bad request served" if reply.ok else None
    if not reply.ok:
        return None if (reply.error or {}).get("code") in UNANSWERED else "sound request failed"
    verdict = case.verdict(reply)
    return None if verdict["valid"] and not verdict.get("false_citation") else "invalid 200"


def growth(readings: list[float]) -> float | None:
    """The last quarter's median less the third's. The first half is for caches to fill."""
    quarter = len(readings) // 4
    if not quarter:
        return None
    return median(readings[-quarter:]) - median(readings[-2 * quarter : -quarter])


class Soak:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.rng = args, random.Random(args.seed)
        self.traffic = Traffic(args.data, self.rng)
        self.log = Store(args.out, key=("time",))
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self.faults: Counter[str] = Counter()
        self.memory: list[Json] = []
        self.sent = 0

    async def run(self, server: Server) -> None:
        start = time.monotonic()
        deadline = start + 60 * self.args.minutes
        async with connect(server.url, options.api_key(), self.args.timeout) as client:
            users = [self._user(client, deadline) for _ in range(self.args.clients)]
            everyone = asyncio.gather(*users)
            samples, count = list[float | None](), READINGS * SAMPLES
            for n in tqdm(range(1, count + 1), desc="soak", leave=False):
                due = start + (deadline - start) * n / count
                await asyncio.wait([everyone], timeout=due - time.monotonic())
                if everyone.done():
                    break
                samples.append(await asyncio.to_thread(server.memory_mb))
                if n % SAMPLES == 0:
                    self._note_memory(samples[-SAMPLES:], due - start)
            await everyone
        grown = growth([reading["MB"] for reading in self.memory if reading["MB"]])
        if grown is not None and grown > self.args.max_growth:
            self._fault("memory grows", {"MB": grown})

    def _note_memory(self, samples: list[float | None], seconds: float) -> None:
        megabytes = fmean(filter(None, samples)) if any(samples) else None
        reading = {"Minute": seconds / 60, "Requests": self.outcomes.total(), "MB": megabytes}
        self.memory.append(reading)
        self.log.add({"time": time.time_ns()} | reading)

    async def _user(self, client: Client, deadline: float) -> None:
        limit = self.args.limit or sys.maxsize
        while time.monotonic() < deadline and self.sent < limit and not self.faults["no response"]:
            self.sent += 1
            await self._send(client)

    async def _send(self, client: Client) -> None:
        if self.rng.random() < HEAVY_SHARE:
            return await self._send_heavy(client)
        roll = self.rng.random()
        kind, case = ("bad", None) if roll < BAD_SHARE else self.traffic.sound()
        request = await case.request("checks") if case else self.traffic.bad()
        request |= {"stream": self.rng.random() < 0.5, "temperature": self.rng.choice([0, 0.7, 1])}
        patience = self.rng.uniform(0, 3) if roll > 1 - DISCONNECT_SHARE else None
        outcome = "hung up"
        with suppress(TimeoutError):
            reply = await asyncio.wait_for(client.chat(request), patience)
            outcome = "error event" if reply.status == 200 and reply.error else str(reply.status)
            if fault := fault_of(reply, case):
                self._fault(fault, {"request": request, "reply": asdict(reply)})
        self.outcomes[kind, outcome] += 1
        return None

    async def _send_heavy(self, client: Client) -> None:
        name, case = self.rng.choice(list(HEAVY.items()))
        status = await case.send(client, json.dumps(case.request(case.size)).encode())
        if status not in (None, 200, 422):
            self._fault("large context failed", {"case": name, "status": status})
        self.outcomes["large context", str(status or "hung up")] += 1

    def _fault(self, fault: str, details: Json) -> None:
        self.faults[fault] += 1
        self.log.add({"time": time.time_ns(), "fault": fault} | details)

    def report(self) -> str:
        kinds, outcomes = (sorted({key[part] for key in self.outcomes}) for part in (0, 1))
        statuses = [{"Kind": k} | {o: self.outcomes[k, o] for o in outcomes} for k in kinds]
        faults = [{"Fault": fault, "Count": n} for fault, n in self.faults.items()]
        verdict = f"{table(faults)}\n\nDetails: {self.log.path}" if faults else "No faults."
        return "\n\n".join([table(statuses), table(self.memory), verdict])


def main() -> None:
    parser = options.command("soak", __doc__, resumes=False)
    add, positive = parser.add_argument, options.positive
    add("--url", help="a running gadserve")
    add("--pid", type=positive, help="its process on this machine, to read its memory")
    options.add_launch_options(parser)
    add("--minutes", type=float, default=20, help="after which no new request is sent")
    add("--clients", "--concurrency", type=positive, default=64, help="requests in flight")
    add("--limit", type=positive, help="stop after this many requests")
    add("--timeout", type=float, default=300, help="seconds of silence that count as no response")
    add("--max-growth", type=float, default=25, help="MB, from the third quarter to the last")
    add("--seed", type=int, default=0, help="of the mix")
    args = parser.parse_args()
    soak = Soak(args)
    with given_or_launched(args.url, args.model, args.flags, args.pid) as server:
        try:
            asyncio.run(soak.run(server))
        finally:
            print(soak.report())
    sys.exit(1 if soak.faults else 0)


if __name__ == "__main__":
    main()
