"""The `verification` object of a response."""

from typing import Any

from gadserve.answer.changes import Changes, value_at
from gadserve.answer.model import Calls
from gadserve.checks.review import Outcome


def verification(
    outcome: Outcome, attempts: int, changes: Changes, filled: list[str], warnings: list[str]
) -> dict[str, Any]:
    return {
        "attempts": attempts,
        "violations": [violation.body() for violation in outcome.violations],
        "dropped": [violation.body() for violation in outcome.dropped],
        "dropped_items": outcome.dropped_items,
        "spans": outcome.spans,
        "support": outcome.support,
        "overruled": list(changes.meant),
        "meant": changes.meant,
        "repairs": changes.repairs,
        "filled": filled,
        "warnings": warnings,
    }


def refused_arguments(turns: list[Calls]) -> list[dict[str, Any]]:
    """Return the repairs for the calls that the model was told of."""
    return [
        violation | {"was": value_at(call["arguments"], violation["path"])}
        for calls in turns
        for call in calls
        for violation in call["violations"]
    ]
