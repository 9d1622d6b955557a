"""Let the model write on under a relaxed grammar, to see what it meant."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from msgspec.structs import replace

from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.spec import Built
from gadserve.rollout.messages import Settings, Start, Target
from gadserve.search.search import Search
from gadserve.search.tree import Node

_MOST_PROBES = 4  # For one value.
_FURTHER = 48  # How many tokens longer than the value drawn the value meant is followed.
_LONGEST_CHARACTER = 12  # Bytes, as a pair of escapes.

Relaxed = Callable[[], Awaitable[tuple[str, Built]]]  # Compiles the grammar. Returns its key too.


@dataclass
class Prober:
    """Probes are greedy, and are no part of the search's tree."""

    search: Search
    relaxed: Relaxed
    spell: Callable[[list[int]], bytes]
    _known: dict[tuple[Node, Target | None], bytes | None] = field(default_factory=dict)

    async def value(self, value: Value, suspects: Sequence[Node], last: Node) -> Value | None:
        """Return the value meant, unless it is the one drawn, whose last token is `last`."""
        target = Target(value.root.start, value.path)
        text = await self.text(suspects, target, last.depth + _FURTHER)
        return _read(text, target) if text else None

    async def text(
        self, suspects: Sequence[Node], target: Target | None, most: int
    ) -> bytes | None:
        """Return the text that parts from the draw at the first suspect where any does."""
        for node in suspects[:_MOST_PROBES]:
            if (node, target) not in self._known:
                assert node.parent
                start = Start(target=target, unless=node.step.token)
                self._known[node, target] = await self.after(node.parent, start, most)
            if text := self._known[node, target]:
                return text
        return None

    async def after(self, node: Node, start: Start, most: int) -> bytes | None:
        """Return a text of at most so many tokens that goes on from `node`."""
        search, prefix = self.search, [each.step.token for each in node.lineage()]
        grammar, built = await self.relaxed()
        settings = Settings(
            grammar,
            min(most, search.settings.max_tokens),
            temperature=0,
            shaping=search.settings.shaping,
            guard=False,
            bad_words=search.settings.bad_words,
            horizon=0,
            drafts=search.settings.drafts,
        )
        rollout = search.rollouts.under(built).run(settings, replace(start, prefix=prefix))
        async with aclosing(rollout) as reports:
            tokens = [step.token async for report, _ in reports for step in report.steps]
        search.spent.rollouts += 1
        search.spent.tokens += len(tokens)
        return None if tokens == [start.unless] else self.spell(prefix + tokens)


def _read(text: bytes, target: Target) -> Value | None:
    """Return the value at the path, as far as it was written."""
    endings = (text[: len(text) - cut] + b'"' for cut in range(_LONGEST_CHARACTER))
    for ended in endings:  # The mark closes a string that is open, and is ignored elsewhere.
        try:
            root = Document(target.document).feed(ended).root
        except ValueError:  # The text ends within a character.
            continue
        if value := root and root.find(target.path):
            return value
    return None
