"""The 422s: why no answer that we can stand behind came of a sound request."""

from typing import Any

from gadserve.answer.candidate import Candidate
from gadserve.answer.model import Calls
from gadserve.conflict.programs import Broken
from gadserve.errors import BudgetExhausted, ChecksFailed, CutShort
from gadserve.request.parsed import Tools
from gadserve.rollout.messages import End
from gadserve.rollout.settings import Settings


def checks_failed(
    candidate: Candidate, attempts: int, tools: Tools | None, thought: str
) -> ChecksFailed:
    """vLLM's tool parser would see `thought` before the candidate."""
    violations = [v for v in candidate.outcome.violations if v not in candidate.implausible]
    first, text = violations[0], candidate.text.decode(errors="replace")
    message = (
        f"The answer failed the check {first.check!r} at {first.path or '/'} in "
        f"{attempts} attempt(s). {first.message}"
    )
    if candidate.ending and candidate.ending.kind != End.STOP:
        message += " max_tokens ran out: raise it."
    details: dict[str, Any] = {
        "violations": [violation.body() for violation in violations],
        "candidate": text,
        "attempts": attempts,
    }
    if tools:
        details["calls"] = _calls(candidate, tools.parse(thought + text))
    return ChecksFailed(message, **details)


def no_plausible_repair(meant: Broken, attempts: int) -> ChecksFailed:
    return ChecksFailed(
        "The query failed the check 'language', and no small change makes it run. "
        + meant.violation.message,
        violations=[meant.violation.body()],
        candidate=meant.text,
        attempts=attempts,
    )


def sent_in_vain(answer: Candidate, attempts: int) -> ChecksFailed:
    return ChecksFailed(
        "A later check took back a claim that had been streamed. Send the request unstreamed.",
        violations=[violation.body() for violation in answer.outcome.dropped],
        candidate=answer.answer.decode(errors="replace"),
        attempts=attempts,
    )


def no_valid_text() -> ChecksFailed:
    message = "No text that the model can write fits the constraint and the sampling settings."
    return ChecksFailed(message, violations=[])


def budget_exhausted(budget: int) -> BudgetExhausted:
    return BudgetExhausted(
        f"No exact draw was accepted within {budget} tokens, or the operator's cap. Raise "
        "alignment.budget, describe the format in the prompt, or use alignment.mode auto."
    )


def cut_short(text: bytes, settings: Settings) -> CutShort:
    count = settings.max_tokens - len(settings.prefill)
    return CutShort(
        f"max_tokens ran out after {count} tokens, before the answer was whole. Raise it.",
        param="max_tokens",
        candidate=text.decode(errors="replace"),
    )


def _calls(candidate: Candidate, made: list[tuple[str, str]]) -> Calls:
    failures = [f for f in candidate.outcome.failures if f not in candidate.implausible]
    return [
        {
            "name": name,
            "arguments": arguments,
            "violations": [failure.body() for failure in failures if failure.document == index],
        }
        for index, (name, arguments) in enumerate(made)
    ]
