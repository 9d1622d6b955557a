"""Let the pairs of all requests share a judge's batches."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from gadserve.judging.base import Pair

_BATCH = 16
_TURN = 4  # The pairs that one request may have in the queue, so that a long one holds up no other.


class Batching:
    """A judge that has `score` work on one batch at a time."""

    def __init__(self, score: Callable[[list[Pair]], Awaitable[list[float]]]) -> None:
        self._score = score
        self._queue: deque[tuple[Pair, asyncio.Future[float]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def support(self, pairs: Sequence[Pair]) -> list[float]:
        scores: list[float] = []
        for start in range(0, len(pairs), _TURN):
            scores += await asyncio.gather(*map(self._enqueue, pairs[start : start + _TURN]))
        return scores

    def _enqueue(self, pair: Pair) -> asyncio.Future[float]:
        score = asyncio.Future[float]()
        self._queue.append((pair, score))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return score

    async def _work(self) -> None:
        while self._queue:
            taken = [self._queue.popleft() for _ in range(min(len(self._queue), _BATCH))]
            if wanted := {score: pair for pair, score in taken if not score.cancelled()}:
                await self._settle(wanted)

    async def _settle(self, wanted: dict[asyncio.Future[float], Pair]) -> None:
        try:
            scores = await self._score(list(wanted.values()))
            for future, score in zip(wanted, scores, strict=True):
                if not future.done():
                    future.set_result(score)
        except Exception as fault:
            for future in wanted:
                if not future.done():
                    future.set_exception(fault)
