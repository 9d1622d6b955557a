"""gadserve's fields of a response. A field that a later server adds is kept as an extra."""

from typing import Any

from pydantic import BaseModel


class _Report(BaseModel, extra="allow"):
    pass


class Violation(_Report):
    path: str  # A JSON Pointer. That of a whole text is "".
    check: str
    message: str


class Repair(Violation):
    was: Any = None


class DroppedItem(_Report):
    path: str  # With the indices from before any drop.
    value: Any


class Span(_Report):
    path: str
    source: str | int  # The passage's id, or its index.
    start: int  # In code points, so that `passage[start:end]` is the text.
    end: int


class Verification(_Report):
    attempts: int = 1
    violations: list[Violation] = []
    dropped: list[Violation] = []
    dropped_items: list[DroppedItem] = []
    spans: list[Span] = []
    support: dict[str, float] = {}
    overruled: list[str] = []
    meant: dict[str, Any] = {}
    repairs: list[Repair] = []
    filled: list[str] = []
    warnings: list[str] = []

    def flags(self) -> dict[str, str]:
        """Return, by path, why a value is not simply what the model wrote and the checks passed.

        A list that lost an item is flagged as a whole.
        """
        return {
            **{repair.path: f"Repaired. {repair.message}" for repair in self.repairs},
            **{item.path.rpartition("/")[0]: "An item was dropped." for item in self.dropped_items},
            **dict.fromkeys(self.filled, "max_tokens ran out, and the server finished it."),
            **{path: f"The model meant {self.meant.get(path)!r}." for path in self.overruled},
            **{violation.path: violation.message for violation in self.violations},
        }


class Alignment(_Report):
    exact: bool = False
    rollouts: int = 0
    tokens: int = 0
    recomputed: int = 0
    log_mass: float | None = None
    probabilities: dict[str, float] | dict[str, dict[str, float]] | None = None
    confidence: dict[str, float] | None = None


class Call(_Report):
    name: str
    arguments: str
    violations: list[Violation] = []


class Refusal(_Report):
    """The request was sound, but no answer that the server can stand behind came of it."""

    code: str
    message: str
    violations: list[Violation] = []
    candidate: str | None = None
    attempts: int | None = None
    calls: list[Call] = []
    alignment: Alignment | None = None
