"""A failed check, wherever it is found and wherever it is reported."""

from dataclasses import dataclass, field
from typing import Self


@dataclass(frozen=True, slots=True)
class Violation:
    """The first three fields are what callers see, and what makes two violations equal.

    The rest tell the search what to take back. Their offsets count in the text that was judged:
    code points for a language's checker, and bytes everywhere else.
    """

    path: str  # A JSON Pointer.
    check: str  # Becomes a Prometheus label, so never request text.
    message: str
    start: int = field(default=0, compare=False)  # Rewriting from here on could repair it.
    end: int = field(default=0, compare=False)  # No text that begins with this much is any use.
    # The end of the name that is to blame. A text that keeps it will likely fail too.
    blamed: int | None = field(default=None, compare=False)
    fatal: bool = field(default=False, compare=False)  # The value must not be swapped for another.
    document: int = field(default=0, compare=False)  # Its number, where a text holds several.

    @classmethod
    def of_program(cls, message: str, start: int, end: int, blamed: int | None = None) -> Self:
        return cls("", "language", message, start, end, blamed)

    def body(self) -> dict[str, str]:
        return {"path": self.path, "check": self.check, "message": self.message}
