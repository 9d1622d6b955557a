"""`--gad-observe`: pass vLLM's own answers on unchanged, and count them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve.answer.changes import Changes
from gadserve.answer.choices import verification
from gadserve.answer.constraints import Constraints
from gadserve.answer.tally import Tally
from gadserve.answer.task import Task
from gadserve.checks.review import Outcome
from gadserve.engine.call import Call
from gadserve.engine.params import spec_of
from gadserve.errors import ApiError


class Observer:
    def __init__(
        self,
        call: Call,
        params: SamplingParams,
        request_id: str,
        constraints: Constraints,
        config: VllmConfig,
    ) -> None:
        self._call, self._constraints, self._config = call, constraints, config
        own = None if call.ask.tools else call.parsing.constraint
        self._given = own or params.structured_outputs
        self._in_pieces = params.output_kind == RequestOutputKind.DELTA
        self._tally = Tally(call.ask.label, request_id)

    async def watch(self, stock: AsyncGenerator[Any], first: int) -> AsyncGenerator[Any]:
        texts: dict[int, str] = {}
        with self._tally.request():
            async with aclosing(stock) as outputs:
                async for output in outputs:
                    for piece in output.outputs:
                        before = texts.get(piece.index, "") if self._in_pieces else ""
                        text = texts[piece.index] = before + piece.text
                        if piece.finish_reason:
                            report = {"verification": await self._judge(text)}
                            self._call.reports[first + piece.index] = report
                        if piece.finish_reason == "length":
                            self._tally.outcome = "length"
                    if not output.finished:
                        yield output
        yield output

    async def _judge(self, text: str) -> dict[str, Any]:
        ask = self._call.ask
        try:
            task = await Task.prepare(
                ask, spec_of(self._given, ask, self._config), self._constraints
            )
            text = text if ask.tools else self._call.content(text)
            outcome = await task.review()(text.encode(), final=True)
        except ApiError as error:
            return verification(Outcome(), 1, Changes(), [], [f"Not checked: {error}"])
        self._tally.candidate(outcome, 1)
        self._tally.answer(Outcome(empty=outcome.empty), exact=False)
        # Nothing is dropped here, so what would have been is a violation.
        shipped = Outcome(failures=outcome.failures, reported=[*outcome.reported, *outcome.dropped])
        shipped.spans = [] if outcome.dropped else outcome.spans
        return verification(shipped, 1, Changes(), [], task.warnings(outcome.spans))
