"""Whether a query that runs still asks what the query that failed was meant to ask."""

import re

from rapidfuzz.distance import LCSseq

from gadserve.meaning.words import stands_in
from gadserve.text.sql import Dialect, Kind, scan

# Of a repair's letters and digits, this share must stand in the query meant, in order. Renaming
# a column or dropping a join leaves nearly all, and a new condition or subquery far fewer.
_LEAST_SHARED = 0.6


def is_plausible_repair(repair: str, meant: str, prompt: str, dialect: Dialect) -> bool:
    """A repair may correct names and leave parts out. It invents no value, and adds little."""
    new_values = _values(repair, dialect) - _values(meant, dialect)
    if not all(stands_in(value, prompt.casefold()) for value in new_values):
        return False
    letters = _letters(repair)
    return LCSseq.similarity(letters, _letters(meant)) >= _LEAST_SHARED * len(letters)


def _values(query: str, dialect: Dialect) -> set[str]:
    """Return the strings and numbers, without the quotation marks and LIKE's wildcards."""
    literals = (each for each in scan(query, dialect) if each.kind in (Kind.STRING, Kind.NUMBER))
    return {each.text.strip("'%").casefold() for each in literals}


def _letters(query: str) -> str:
    return re.sub(r"[\W_]+", "", query.casefold())
