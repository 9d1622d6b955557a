"""The errors that callers see. Each knows its wire form and says what to do."""

from collections.abc import Mapping
from typing import Any, ClassVar

# Pydantic's words for these name Python's types, or our classes.
_REASONS = {
    "model_type": "Input should be an object",
    "model_attributes_type": "Input should be an object",
    "dataclass_type": "Input should be an object",
    "dict_type": "Input should be an object",
    "extra_forbidden": "There is no such field",
}


def reason_of(error: Mapping[str, Any]) -> str:
    """Return one of Pydantic's errors in the words of JSON."""
    message: str = _REASONS.get(error["type"], error["msg"])
    return message.removeprefix("Value error, ").rstrip(".")


class ApiError(Exception):
    status: ClassVar[int] = 400
    kind: ClassVar[str] = "invalid_request_error"
    code: ClassVar[str] = "invalid_request"

    def __init__(self, message: str, *, param: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.param = param
        self.details = details

    def body(self) -> dict[str, Any]:
        error = {"message": str(self), "type": self.kind, "param": self.param, "code": self.code}
        return {"error": error | self.details}


class InvalidConstraint(ApiError):
    code = "invalid_constraint"


class Unsatisfiable(ApiError):
    code = "unsatisfiable_constraint"


class LimitExceeded(ApiError):
    code = "limit_exceeded"


class TooFewTokens(ApiError):
    code = "max_tokens_too_small"


class Unanswered(ApiError):
    """The request was sound, but no answer that we can stand behind came of it."""

    status, kind = 422, "unprocessable_entity_error"


class ChecksFailed(Unanswered):
    code = "checks_failed"


class CutShort(Unanswered):
    code = "length"


class BudgetExhausted(Unanswered):
    code = "budget_exhausted"


class Unavailable(ApiError):
    """Something that a check depends on cannot be reached. Never a pass."""

    status, kind, code = 503, "service_unavailable_error", "unavailable"


class CompilerFailed(Unavailable):
    """A compile crashed or was killed, within its limits."""
