"""Find gadserve's fields in what a client returns: an SDK's object, or plain JSON."""

from collections.abc import Mapping
from typing import Any

from gadserve_client.reports import Alignment, Refusal, Verification

_REFUSALS = ("checks_failed", "length", "budget_exhausted")


class NotVerified(LookupError):
    """A reply lacks our fields, so nothing says that it was checked."""


def verification_of(reply: Any) -> Verification:
    """`reply` is a response of any API, one of its choices, or the last event of a stream."""
    return Verification.model_validate(_report(reply, "verification"))


def alignment_of(reply: Any) -> Alignment:
    return Alignment.model_validate(_report(reply, "alignment"))


def doubts(reply: Any, threshold: float | None = None) -> dict[str, str]:
    """Return the paths that a person should look at, each with the reason.

    Those are the flagged ones, and with a threshold those whose confidence is below it.
    """
    found = {}
    if threshold is not None:
        if (confidence := alignment_of(reply).confidence) is None:
            raise NotVerified('A threshold needs "alignment": {"confidence": true} in the request.')
        found = {
            path: f"Its confidence is {p:.2f}." for path, p in confidence.items() if p < threshold
        }
    if _was_cut_short(reply):
        found[""] = "max_tokens ran out, so the answer may lack its end."
    return found | verification_of(reply).flags()


def refusal_of(error: Any) -> Refusal | None:
    """`error` is an SDK's exception, or the JSON of an error. Any other error gives None."""
    body = error if isinstance(error, Mapping) else getattr(error, "body", None)
    details = _field(body, "error") or body
    return Refusal.model_validate(details) if _field(details, "code") in _REFUSALS else None


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _choice(reply: Any) -> Any:
    choices = _field(reply, "choices") or [_field(reply, "response") or reply]
    if len(choices) > 1:
        raise ValueError("The reply has several choices. Pass one of them.")
    return choices[0]


def _report(reply: Any, name: str) -> Any:
    choice = _choice(reply)
    for holder in (choice, _field(choice, "message")):
        if (report := _field(holder, name)) is not None:
            return report
    raise NotVerified(
        f"The reply has no {name}. Either its request had no constraint, the server is not "
        "gadserve, or this is not the last event of a stream."
    )


def _was_cut_short(reply: Any) -> bool:
    choice = _choice(reply)
    return bool(
        _field(choice, "finish_reason") == "length"
        or _field(_field(choice, "delta") or choice, "stop_reason") == "max_tokens"
        or _field(choice, "incomplete_details")
    )
