"""What the gate says of a candidate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gadserve.constraint.json.document import Value

Range = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Violation:
    path: str  # A JSON Pointer.
    check: str  # Becomes a Prometheus label, so never request text.
    message: str


@dataclass(frozen=True, slots=True)
class Failure:
    violation: Violation
    reopen: int  # Rewriting the text from this byte on could repair it.
    dead: int  # No text that starts with this many of its bytes is any use.
    fatal: bool = False  # The value must not be swapped for another.
    doubt: int | None = None  # A text that starts with this many of its bytes will likely fail too.
    document: int = 0  # The number of its document, where a text holds several.


@dataclass(slots=True)
class Outcome:
    hold: float = math.inf  # Text from this byte on may yet be taken back.
    failures: list[Failure] = field(default_factory=list)
    reported: list[Violation] = field(default_factory=list)
    dropped: list[Violation] = field(default_factory=list)
    removed: list[Range] = field(default_factory=list)  # The bytes of dropped items.
    dropped_items: int = 0
    spans: list[dict[str, Any]] = field(default_factory=list)
    roots: list[Value] = field(default_factory=list)  # The documents, less what was dropped.
    # For each check across fields, by (path, check): the values that a repair could have bent.
    evidence: dict[tuple[str, str], list[Range]] = field(default_factory=dict)
    data: Any = None
    empty: bool = False

    def moved(self, move: Callable[[int], int]) -> "Outcome":
        """Return the outcome with its offsets in another text."""

        def ranges(spans: list[Range]) -> list[Range]:
            return [(move(start), move(end)) for start, end in spans]

        return replace(
            self,
            hold=self.hold if self.hold == math.inf else move(int(self.hold)),
            failures=[replace(f, reopen=move(f.reopen), dead=move(f.dead)) for f in self.failures],
            removed=ranges(self.removed),
            evidence={key: ranges(spans) for key, spans in self.evidence.items()},
        )

    @property
    def well_formed(self) -> bool:
        return not any(failure.violation.check == "schema" for failure in self.failures)

    @property
    def violations(self) -> list[Violation]:
        return [*(failure.violation for failure in self.failures), *self.reported]


class Review(Protocol):
    async def __call__(self, text: bytes, *, final: bool) -> Outcome:
        """Judge ever longer prefixes of one candidate, or all of it.

        Fail an unfinished text only if no continuation could pass.
        """
