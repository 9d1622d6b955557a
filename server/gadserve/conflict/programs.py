"""The query that the model meant, and whether one that runs is a plausible repair of it."""

import re
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from gadserve.conflict.options import are_shown
from gadserve.conflict.probe import MOST_PROBES, Prober
from gadserve.conflict.suspects import HALF, is_lossy
from gadserve.languages import Language
from gadserve.languages.sql_text import lexemes
from gadserve.search.tree import Node

# Of a repair's letters and digits, this share must stand in the query meant, in order. Renaming
# a column or dropping a join leaves nearly all, and a new condition or subquery far fewer.
_LEAST_SHARED = 0.6


class Broken(NamedTuple):
    """A program that fails its check, as far as it was written."""

    text: str
    message: str


async def first_meant(prober: Prober, language: Language) -> Broken | None:
    """Follow the draw's first rollout to where a name was banned, and on without the names."""
    if language.relaxed_ebnf == language.ebnf:
        return None
    search = prober.search
    lossy = [node for node in _first_rollout(search.tree.root) if _lost(node, search.tree.greedy)]
    for node in lossy[:MOST_PROBES]:
        if not (text := await prober.text(node)):
            continue
        program = text.decode(errors="replace")
        fault = await language.check(program, final=True)
        # A fault further on is one that the probe made, and the draw never came to.
        if fault and len(program[: fault.start].encode()) <= node.offset:
            return Broken(program, fault.message)
    return None


def is_plausible(repair: str, meant: str, prompt: str) -> bool:
    """A repair may correct names and leave parts out. It invents no value, and adds little."""
    new_values = [*(_values(repair) - _values(meant))]
    if not are_shown(new_values, prompt.casefold()):
        return False
    letters = _letters(repair)
    return LCSseq.similarity(letters, _letters(meant)) >= _LEAST_SHARED * len(letters)


def _values(query: str) -> set[str]:
    """Return the strings and numbers, without the quotation marks and LIKE's wildcards."""
    words = (found[0] for found in lexemes(query))
    return {word.strip("'%").casefold() for word in words if word[0] == "'" or word.isdigit()}


def _letters(query: str) -> str:
    return re.sub(r"[\W_]+", "", query.casefold())


def _first_rollout(root: Node) -> list[Node]:
    while root.children:
        root = root.children[0]
    return root.lineage()


def _lost(node: Node, greedy: bool) -> bool:
    return is_lossy(node, greedy) and (greedy or node.step.kept < HALF)
