"""Our fields of a request, and the operator's defaults for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import BaseModel, Field, ValidationError

from gadserve import limits
from gadserve.errors import ApiError, LimitExceeded, reason_of
from gadserve.languages import LanguageSpec

OnBadCall = Literal["error", "tell"]


@dataclass(frozen=True)
class Defaults:
    retries: int = 3
    max_retries: int = limits.RETRIES
    budget: int = 256
    max_budget: int | None = None
    drafts: bool = True
    observe: bool = False
    on_bad_call: OnBadCall = "error"
    scratchpad: int | Literal["auto"] = 0
    describe: bool = False


class Alignment(BaseModel, extra="forbid", strict=True):
    mode: Literal["auto", "exact", "mask"] = "auto"
    beta: float = Field(default=1.0, ge=0, le=4)
    budget: int | None = Field(default=None, ge=0, le=limits.BUDGET)
    horizon: int | None = Field(default=None, ge=0, le=limits.BUDGET)
    learn: bool = True
    probabilities: bool = False
    confidence: bool = False
    votes: int = Field(default=1, ge=1, le=limits.VOTES)


class Options(BaseModel, strict=True):
    alignment: Alignment = Alignment()
    scratchpad: Annotated[int, Field(ge=0, le=limits.SCRATCHPAD)] | Literal["auto"] = 0
    describe: bool = False
    checks: bool = True
    open_objects: bool = False
    context: dict[str, Any] = {}
    language: LanguageSpec | None = None
    on_length: Literal["close", "error"] | None = None
    on_bad_call: OnBadCall | None = None
    retries: int | None = Field(default=None, ge=0)

    @classmethod
    def read(cls, fields: Mapping[str, Any], defaults: Defaults) -> Self:
        """Take our fields from those that vLLM does not know."""
        usual = {"scratchpad": defaults.scratchpad, "describe": defaults.describe}
        try:
            options = cls.model_validate(usual | {k: v for k, v in fields.items() if v is not None})
        except ValidationError as fault:
            error = fault.errors()[0]
            if error["loc"][0] == "scratchpad":
                message = f'scratchpad must be "auto", or 0 to {limits.SCRATCHPAD} tokens.'
                raise ApiError(message, param="scratchpad") from None
            name = ".".join(map(str, error["loc"]))
            raise ApiError(f"{name}: {reason_of(error)}.", param=name) from None
        if (options.retries or 0) > defaults.max_retries:
            raise LimitExceeded(f"retries may be at most {defaults.max_retries}.", param="retries")
        alignment = options.alignment
        if defaults.max_budget is not None and (alignment.budget or 0) > defaults.max_budget:
            message = f"alignment.budget may be at most {defaults.max_budget}."
            raise LimitExceeded(message, param="alignment.budget")
        for name in ("horizon", "beta") if alignment.mode != "auto" else ():
            if getattr(alignment, name) != Alignment.model_fields[name].default:
                raise ApiError(f"alignment.{name} needs mode auto.", param=f"alignment.{name}")
        try:
            size = len(msgspec.json.encode(options.context))
        except (UnicodeError, RecursionError):
            raise ApiError(
                "context holds a lone surrogate or nests too deeply.", param="context"
            ) from None
        if size > limits.CONTEXT_BYTES:
            message = f"context is larger than {limits.CONTEXT_BYTES} bytes. Send less of it."
            raise LimitExceeded(message, param="context")
        return options
