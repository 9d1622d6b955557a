"""What every built-in language has in common."""

from dataclasses import dataclass
from typing import Protocol

from gadserve.tables.base import NOT_TEXT

DDL_BYTES = 200_000
SQL_CHARACTERS = 20_000
PYTHON_CHARACTERS = 300_000
MASKED_NAME_CHARACTERS = 3_000  # Of distinct tables, or columns. Past it the checker alone knows.


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a text is no program. Offsets count code points."""

    message: str
    start: int  # Rewrite from here: the offending name or line, or 0 if unknown.
    end: int  # text[:end] is the shortest prefix known to be hopeless.
    doubt: int | None = None  # The end of the name that is to blame.


class Language(Protocol):
    ebnf: str  # For XGrammar, with the root rule `root`.
    relaxed_ebnf: str  # The same with no names in it.
    ddl: str | None  # To show to the model.

    async def check(self, text: str, *, final: bool) -> Fault | None:
        """Reject an unfinished text only if no continuation could pass. Never run the text."""

    def doubt(self, text: str) -> int | None:
        """Return the end of a name in an unfinished text that is likely to doom it."""

    def is_plausible_repair(self, repair: str, meant: str, prompt: str) -> bool:
        """Whether a program that passes may stand in for one that failed."""


def unreadable(text: str, limit: int) -> Fault | None:
    """Return why a text must not be handed to a parser written in C."""
    if len(text) > limit:
        return Fault(f"The program is longer than {limit:,} characters.", 0, limit + 1)
    if found := NOT_TEXT.search(text):
        return Fault("The text holds a NUL or a lone surrogate.", found.start(), found.end())
    return None
