"""The query that the model meant, where the names in a mask led it to write another."""

from typing import NamedTuple

from gadserve import tuning
from gadserve.conflict.probe import MOST_PROBES, Prober
from gadserve.conflict.suspects import is_lossy
from gadserve.languages import Language
from gadserve.search.tree import Node
from gadserve.violations import Violation


class Broken(NamedTuple):
    """A program that fails its check, as far as it was written."""

    text: str
    violation: Violation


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
        violation = await language.check(program, final=True)
        # A violation further on is one that the probe made, and the draw never came to.
        if violation and len(program[: violation.start].encode()) <= node.offset:
            return Broken(program, violation)
    return None


def _first_rollout(root: Node) -> list[Node]:
    while root.children:
        root = root.children[0]
    return root.lineage()


def _lost(node: Node, greedy: bool) -> bool:
    is_notable = greedy or node.step.kept < tuning.PROBED_MASS
    return node.refused or (is_lossy(node, greedy) and is_notable)
