"""What the gate says of a candidate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gadserve.constraint.json.document import Value
from gadserve.violations import Violation

Range = tuple[int, int]


@dataclass(slots=True)
class Outcome:
    hold: float = math.inf  # Text from this byte on may yet be taken back.
    failures: list[Violation] = field(default_factory=list)  # Those that fail the candidate.
    reported: list[Violation] = field(default_factory=list)
    dropped: list[Violation] = field(default_factory=list)
    removed: list[Range] = field(default_factory=list)  # The bytes of dropped items.
    dropped_items: list[dict[str, Any]] = field(default_factory=list)  # Each a path and a value.
    spans: list[dict[str, Any]] = field(default_factory=list)
    support: dict[str, float] = field(default_factory=dict)  # By path.
    warnings: list[str] = field(default_factory=list)
    settled: int = 0  # A list of claims is final up to this byte, with its edits and drops.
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
            settled=move(self.settled),
            failures=[replace(f, start=move(f.start), end=move(f.end)) for f in self.failures],
            removed=ranges(self.removed),
            evidence={key: ranges(spans) for key, spans in self.evidence.items()},
        )

    @property
    def well_formed(self) -> bool:
        return not any(failure.check == "schema" for failure in self.failures)

    @property
    def violations(self) -> list[Violation]:
        return [*self.failures, *self.reported]


class Review(Protocol):
    async def __call__(self, text: bytes, *, final: bool) -> Outcome:
        """Judge ever longer prefixes of one candidate, or all of it.

        Fail an unfinished text only if no continuation could pass.
        """
