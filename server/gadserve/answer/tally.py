"""Count one request in the metrics and the logs. Only the failure log holds its text."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from gadserve import metrics
from gadserve.answer.failure_log import FailureLog
from gadserve.answer.findings import Finding
from gadserve.checks.review import Outcome
from gadserve.errors import ApiError, CompilerFailed, Unanswered

logger = logging.getLogger("vllm.gadserve")

_OUTCOMES = (
    *("ok", "length", "checks_failed", "budget_exhausted"),
    *("rejected", "unavailable", "cancelled", "error"),
)


@cache
def _start_at_zero(label: str) -> None:
    """A counter that first appears at 1 has no rate, so the first request would go unseen."""
    for counter in (
        *(metrics.outputs, metrics.schema_valid, metrics.valid_but_wrong),
        *(metrics.regenerations, metrics.dropped_items, metrics.empty_results),
    ):
        counter.labels(label)
    for counter, values in (
        (metrics.requests, _OUTCOMES),
        (metrics.answers, ("true", "false")),
        (metrics.cache, ("hit", "miss")),
    ):
        for value in values:
            counter.labels(label, value)


class Tally:
    def __init__(
        self, label: str, request_id: str, failure_log: FailureLog | None = None, prompt: str = ""
    ) -> None:
        _start_at_zero(label)
        self.label, self._request_id = label, request_id
        self._failure_log, self._prompt = failure_log, prompt
        self.outcome = "ok"

    @contextmanager
    def request(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except BaseException as error:
            self.outcome = _outcome(error)
            raise
        finally:
            metrics.requests.labels(self.label, self.outcome).inc()
            metrics.request_seconds.labels(self.label).observe(time.perf_counter() - began)

    def candidate(self, outcome: Outcome, attempt: int, unaided: float = 1.0) -> None:
        """`unaided` is the chance that it would have passed the checks that the mask enforced."""
        label, violations = self.label, [*outcome.violations, *outcome.dropped]
        for violation in set(violations):
            metrics.check_failures.labels(label, violation.check).inc()
        if violations:
            checks = ", ".join(sorted({violation.check for violation in violations}))
            logger.info("Request %r, attempt %d, failed: %s", self._request_id, attempt, checks)
        if attempt > 1:
            metrics.regenerations.labels(label).inc()
            return
        metrics.outputs.labels(label).inc()
        if outcome.well_formed:
            metrics.schema_valid.labels(label).inc()
            metrics.valid_but_wrong.labels(label).inc(1 if violations else 1 - unaided)

    def fields(self, findings: list[Finding], text: bytes, attempt: int) -> None:
        for event, schema, path, details in findings:
            field = metrics.field_label(schema, path)
            if event == "overruled":
                metrics.field_overruled.labels(schema, field).inc()
            else:
                counter = metrics.field_failures if event == "failed" else metrics.field_repairs
                counter.labels(schema, field, details["check"]).inc()
        if findings and self._failure_log:
            candidate = text.decode(errors="replace")
            request = {"request_id": self._request_id, "attempt": attempt}
            self._failure_log.add(findings, self._prompt, candidate, **request)

    def cut_short(self, attempt: int) -> None:
        (metrics.regenerations if attempt > 1 else metrics.outputs).labels(self.label).inc()

    def answer(self, outcome: Outcome, exact: bool) -> None:
        metrics.answers.labels(self.label, "true" if exact else "false").inc()
        metrics.dropped_items.labels(self.label).inc(len(outcome.dropped_items))
        metrics.empty_results.labels(self.label).inc(outcome.empty)

    def search(self, extra_tokens: int, mask_seconds: float, log_mass: float) -> None:
        metrics.search_tokens.labels(self.label).observe(max(extra_tokens, 0))
        metrics.mask_seconds.labels(self.label).observe(mask_seconds)
        metrics.log_mass.labels(self.label).observe(max(-log_mass, 0))


def _outcome(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError | GeneratorExit):
        return "cancelled"
    if isinstance(error, CompilerFailed):
        return "error"
    if isinstance(error, Unanswered) or (isinstance(error, ApiError) and error.status >= 500):
        return error.code
    return "rejected" if isinstance(error, ApiError | ValueError) else "error"
