"""Whether a query that runs still asks what the query that failed was meant to ask."""

import re

from rapidfuzz.distance import LCSseq

from gadserve import tuning
from gadserve.meaning.words import stands_in
from gadserve.text.sql import Dialect, Kind, scan

_NUMBER_CHARACTERS = "0123456789."


def is_plausible_repair(
    repair: str, meant: str, prompt: str, dialect: Dialect, final: bool
) -> bool:
    """A repair may correct names and leave parts out. It invents no value, and adds little."""
    letters, letters_meant = _letters(repair), _letters(meant)
    shared = LCSseq.similarity(letters, letters_meant)
    added = len(letters) - shared
    if not final:
        if len(letters) <= len(letters_meant):
            return True
        # At best it goes on with all that was meant. Its last number may not be whole.
        repair, shared = repair.rstrip(_NUMBER_CHARACTERS), len(letters_meant)
    new_values = _values(repair, dialect) - _values(meant, dialect)
    if not all(stands_in(value, prompt.casefold()) for value in new_values):
        return False
    return shared >= tuning.LEAST_SHARED_QUERY * (shared + added)


def _values(query: str, dialect: Dialect) -> set[str]:
    """Return the strings and numbers, without the quotation marks and LIKE's wildcards."""
    literals = (each for each in scan(query, dialect) if each.kind in (Kind.STRING, Kind.NUMBER))
    return {each.text.strip("'%").casefold() for each in literals}


def _letters(query: str) -> str:
    return re.sub(r"[\W_]+", "", query.casefold())
