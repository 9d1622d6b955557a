"""What every built-in language has in common."""

from typing import Protocol

from gadserve.tables.base import NOT_TEXT
from gadserve.violations import Violation

DDL_BYTES = 200_000
SQL_CHARACTERS = 20_000
PYTHON_CHARACTERS = 300_000
MASKED_NAME_CHARACTERS = 3_000  # Of distinct tables, or columns. Past it the checker alone knows.


class Language(Protocol):
    ebnf: str  # For XGrammar, with the root rule `root`.
    relaxed_ebnf: str  # The same with no names in it.
    ddl: str | None  # To show to the model.

    async def check(self, text: str, *, final: bool) -> Violation | None:
        """Reject an unfinished text only if no continuation could pass. Never run the text."""

    def suspect_name(self, text: str) -> int | None:
        """Return the end of a name in an unfinished text that is likely to doom it."""

    def is_plausible_repair(self, repair: str, meant: str, prompt: str, *, final: bool) -> bool:
        """Whether a program that passes may stand in for one that failed.

        Reject an unfinished one only if it has run on, and no continuation would be plausible.
        """


def unreadable(text: str, limit: int) -> Violation | None:
    """Return why a text must not be handed to a parser written in C."""
    if len(text) > limit:
        return Violation.of_program(
            f"The program is longer than {limit:,} characters.", 0, limit + 1
        )
    if found := NOT_TEXT.search(text):
        return Violation.of_program(
            "The text holds a NUL or a lone surrogate.", found.start(), found.end()
        )
    return None
