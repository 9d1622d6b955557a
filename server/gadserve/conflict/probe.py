"""Let the model write on under a relaxed grammar, to see what it meant."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol

from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.reader import Cursor
from gadserve.constraint.spec import Built
from gadserve.rollout.endings import is_past
from gadserve.rollout.messages import Settings, Start, Target
from gadserve.search.search import Search
from gadserve.search.tree import Node

MOST_PROBES = 4  # For one value.
_FURTHER = 48  # How many tokens longer than the value drawn the value meant is followed.
_LONGEST_CHARACTER = 12  # Bytes, as a pair of escapes.


class Relaxed(Protocol):
    """A compiled constraint that holds each value to its type alone."""

    key: str
    built: Built

    def start(self) -> Cursor: ...


@dataclass
class Prober:
    """Probes are greedy, and are no part of the search's tree."""

    search: Search
    relaxed: Callable[[], Awaitable[Relaxed]]
    spell: Callable[[list[int]], bytes]
    _known: dict[tuple[Node, Target | None], bytes | None] = field(default_factory=dict)

    async def value(
        self, value: Value, suspects: Sequence[Node], last: Node, signs: bool
    ) -> Value | None:
        """Return the value meant, unless it is the one drawn, whose last token is `last`.

        `signs` says that the mask may have banned a minus sign before the value.
        """
        target, start = Target(value.root.start, value.path), (await self.relaxed()).start()
        for node in suspects[:MOST_PROBES]:
            prefix, favourite = _prefix(node), node.step.favourite
            text: bytes | None = self.spell([*prefix, favourite])
            if text and self.spell([favourite]) and start.advance(text):
                if not is_past(target, text):
                    text = await self._once(node, Start([*prefix, favourite], target=target), last)
            elif _may_hide_a_change(node, value, signs):
                unless = Start(prefix, target=target, unless=node.step.token)
                text = await self._once(node, unless, last)
            else:
                continue
            if text:
                return _read(text, target)
        return None

    async def text(self, node: Node) -> bytes | None:
        """Return the whole text, unless the model takes this token under the relaxed mask too."""
        start = Start(_prefix(node), unless=node.step.token)
        return await self._roll(start, self.search.settings.max_tokens)

    async def _once(self, node: Node, start: Start, last: Node) -> bytes | None:
        if (node, start.target) not in self._known:
            self._known[node, start.target] = await self._roll(start, last.depth + _FURTHER)
        return self._known[node, start.target]

    async def _roll(self, start: Start, most: int) -> bytes | None:
        """Return a text of at most so many tokens, prefix included."""
        search, relaxed = self.search, await self.relaxed()
        if (most := min(most, search.settings.max_tokens)) <= len(start.prefix):
            return self.spell(start.prefix)
        settings = Settings(
            relaxed.key,
            most,
            temperature=0,
            shaping=search.settings.shaping,
            guard=False,
            bad_words=search.settings.bad_words,
            horizon=0,
            drafts=search.settings.drafts,
        )
        async with aclosing(search.rollouts.under(relaxed.built).run(settings, start)) as reports:
            tokens = [step.token async for report, _ in reports for step in report.steps]
        search.spent.rollouts += 1
        search.spent.tokens += len(tokens)
        return None if tokens == [start.unless] else self.spell(start.prefix + tokens)


def _prefix(node: Node) -> list[int]:
    return [each.step.token for each in node.lineage()[:-1]]


def _may_hide_a_change(node: Node, value: Value, signs: bool) -> bool:
    """For a token where the model's favourite breaks the structure, and not the constraint.

    Before or after the value's own characters, it wanted other punctuation or another type.
    """
    assert node.parent and value.end
    if isinstance(value.data, list):
        return True
    is_text = isinstance(value.data, str)
    if node.offset <= value.start + is_text:
        return signs
    return node.parent.offset < value.end - is_text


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
