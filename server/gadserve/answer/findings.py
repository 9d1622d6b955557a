"""What went wrong with which field of a candidate, for the metrics and the failure log."""

from typing import Any, Literal, NamedTuple

from gadserve import metrics
from gadserve.answer.changes import Changes
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.review import Outcome

Event = Literal["failed", "overruled", "repaired"]


class Finding(NamedTuple):
    event: Event
    schema: str  # The name of the tool that was called, or else the request's label.
    field: str  # The path, with * for an index or a key that the schema does not declare.
    details: dict[str, Any]  # They may hold users' text.


def failures_of(
    request: CompiledRequest, outcome: Outcome, text: bytes, thought: str
) -> list[Finding]:
    """vLLM's tool parser would see `thought` before the text."""
    violations = dict.fromkeys((v.document, v) for v in [*outcome.violations, *outcome.dropped])
    called = _called(request, text, thought) if violations else {}
    return [_finding(request, called.get(number), "failed", v.body()) for number, v in violations]


def changes_of(
    request: CompiledRequest, changes: Changes, text: bytes, thought: str
) -> list[Finding]:
    called = _called(request, text, thought) if changes.overruled or changes.repaired else {}
    overruled = [
        _finding(
            request, called.get(number), "overruled", {"path": path, "meant": changes.meant[path]}
        )
        for number, path in sorted(changes.overruled)
    ]
    return overruled + [
        _finding(request, called.get(number), "repaired", entry)
        for number, entry in changes.repaired
    ]


def _called(request: CompiledRequest, text: bytes, thought: str) -> dict[int, str]:
    """Return each document's tool. A name that the model made up must not become a label."""
    if (tools := request.parsed.tools) is None:
        return {}
    calls = enumerate(tools.parse(thought + text.decode(errors="replace")))
    return {number: name for number, (name, _) in calls if name in tools.parameters}


def _finding(
    request: CompiledRequest, tool: str | None, event: Event, details: dict[str, Any]
) -> Finding:
    plans = [request.tool_plans[tool]] if tool else request.plans()
    steps = (
        step if any(step in plan.declared for plan in plans) else "*"
        for step in details["path"].split("/")[1:]
    )
    schema = metrics.label(tool) if tool else request.parsed.label
    return Finding(event, schema, "/" + "/".join(steps), details)
