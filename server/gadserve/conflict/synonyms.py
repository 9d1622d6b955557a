"""Ask a judge which option a word stands for, where no rule of spelling can say."""

import asyncio
from collections.abc import Sequence
from typing import Any

from gadserve import tuning
from gadserve.judging.base import Judge, Pair
from gadserve.meaning.relation import LONGEST_READ, Relation, relation

_MOST_OPTIONS = 32  # Each costs a run of the judge.


async def option_for(meant: Any, field: str, options: Sequence[Any], judge: Judge) -> str | None:
    """Return the option that the text meant implies, if there is just one."""
    if not isinstance(meant, str) or len(meant) > LONGEST_READ or len(options) > _MOST_OPTIONS:
        return None
    possible = await asyncio.to_thread(_undecided, meant, options)
    scores = await judge.support(
        [Pair(f"The {field} is {meant}.", f"The {field} is {option}.") for option in possible]
    )
    scored = zip(possible, scores, strict=True)
    implied = [option for option, score in scored if score >= tuning.SYNONYM_SUPPORT]
    return implied[0] if len(implied) == 1 else None


def _undecided(meant: str, options: Sequence[Any]) -> list[str]:
    """A small judge takes Thursday for Wednesday, so it is not asked what the registries know."""
    texts = dict.fromkeys(each for each in options if isinstance(each, str))
    return [each for each in texts if relation(meant, each) is Relation.UNKNOWN]
