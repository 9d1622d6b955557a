"""The gateway's own CPU time for one answer: `python -m loadtest.gateway`.

The engine costs nothing: it replays a recorded rollout. Timed are our request fields, the grammar
cache, the search, the checker, the metrics and the report, with the encoding of orders and
reports. vLLM's own HTTP handling is not.
"""

import argparse
import asyncio
import cProfile
import json
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec
import numpy as np
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.rollout.kinds import Start
from gadserve.rollout.messages import Report, RolloutRequest
from gadserve.rollout.settings import Settings
from numpy.typing import NDArray

from loadtest.harness import offline
from loadtest.tasks.case import closed_object

ANSWER = b'{"team":"cards","urgent":true,"quote":"my card is lost today"}'  # A token a byte.
CONTEXT = {"context": {"message": "Hello, my card is lost today and I need a new one."}}


def logits(prefix: tuple[int, ...]) -> NDArray[np.float32]:
    return np.where(np.arange(257) == [*ANSWER, 256][min(len(prefix), len(ANSWER))], 0, -30).astype(
        "f"
    )


class Replaying(offline.Model):
    recorded: bytes = b""

    async def run(
        self, settings: Settings, start: Start
    ) -> AsyncGenerator[tuple[Report, Sequence[Any]]]:
        if not Replaying.recorded:
            reports = [report async for report, _ in super().run(settings, start)]
            steps = [step for report in reports for step in report.steps]
            Replaying.recorded = msgspec.msgpack.encode(Report(steps, reports[-1].ending))
        lessons = self.engine.lessons.pop((settings.grammar, settings.learning.scope), [])
        msgspec.msgpack.encode(RolloutRequest(settings, start, lessons))
        yield msgspec.msgpack.decode(Replaying.recorded, type=Report), ()


async def measure(count: int) -> None:
    engine = offline.Engine(Vocabulary.of_bytes(), Replaying)
    for name, check in (("no check", {}), ("a quote", {"x-check": {"quote": {"of": "message"}}})):
        schema = closed_object(
            team={"enum": ["cards", "loans"]},
            urgent={"type": "boolean"},
            quote={"type": "string"} | check,
        )
        Replaying.recorded, began = b"", 0.0
        for number in range(-20, count):
            began = began if number else time.process_time()
            await engine.answer(logits, Spec("json", json.dumps(schema)), CONTEXT, max_tokens=100)
        each = (time.process_time() - began) / count
        print(f"{len(ANSWER)} tokens, {name}: {each * 1e3:.2f} ms of CPU an answer")
    await engine.constraints.sandbox.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    if args.profile:
        cProfile.run("asyncio.run(measure(args.count))", sort="tottime")
    else:
        asyncio.run(measure(args.count))
