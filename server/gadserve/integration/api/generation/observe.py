"""`--gad-observe`: pass vLLM's own answers on unchanged, and count them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from vllm.config import VllmConfig
from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve.answer.changes import Changes
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.constraints import Constraints
from gadserve.answer.findings import failures_of
from gadserve.answer.tally import Tally
from gadserve.answer.verification import verification
from gadserve.checks.review import Outcome
from gadserve.errors import ApiError
from gadserve.integration.api.context import Handover
from gadserve.request.specs import spec_of


class Observer:
    def __init__(
        self,
        handover: Handover,
        params: SamplingParams,
        tally: Tally,
        constraints: Constraints,
        config: VllmConfig,
    ) -> None:
        self._handover, self._constraints, self._config = handover, constraints, config
        own = None if handover.request.parsed.tools else handover.parsing.constraint
        self._given = own or params.structured_outputs
        self._in_pieces = params.output_kind == RequestOutputKind.DELTA
        self._tally = tally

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
                            self._handover.result.reports[first + piece.index] = report
                        if piece.finish_reason == "length":
                            self._tally.outcome = "length"
                    if not output.finished:
                        yield output
        yield output

    async def _judge(self, text: str) -> dict[str, Any]:
        parsed = self._handover.request.parsed
        try:
            compiled = await CompiledRequest.prepare(
                parsed,
                spec_of(self._given, parsed, self._config.structured_outputs_config),
                self._constraints,
            )
            text = text if parsed.tools else self._handover.request.content(text)
            outcome = await compiled.review()(text.encode(), final=True)
        except ApiError as error:
            return verification(Outcome(), 1, Changes(), [], [f"Not checked: {error}"])
        self._tally.candidate(outcome, 1)
        self._tally.fields(failures_of(compiled, outcome, text.encode(), ""), text.encode(), 1)
        self._tally.answer(Outcome(empty=outcome.empty), exact=False)
        # Nothing is dropped here, so what would have been is a violation.
        shipped = Outcome(failures=outcome.failures, reported=[*outcome.reported, *outcome.dropped])
        shipped.spans = [] if outcome.dropped else outcome.spans
        return verification(shipped, 1, Changes(), [], compiled.warnings(outcome.spans))
