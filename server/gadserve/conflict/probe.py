"""Let the model write on under a relaxed grammar, to see what it meant."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol

from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.reader import Cursor
from gadserve.constraint.spec import Built
from gadserve.rollout.endings import is_past
from gadserve.rollout.kinds import Probe, Start, Target
from gadserve.rollout.settings import Sampling, Settings, Stopping
from gadserve.search.search import Search
from gadserve.search.tree import Node
from gadserve.segmentation import masking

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
        most = last.depth + _FURTHER
        for node in suspects[:MOST_PROBES]:
            prefix, favourite = _prefix(node), node.step.favourite
            text: bytes | None = self.spell([*prefix, favourite])
            if text and self.spell([favourite]) and start.advance(text):
                if not is_past(target, text):
                    text = await self._once(node, [*prefix, favourite], Probe(target), most)
            elif _may_hide_a_change(node, value, signs):
                text = await self._once(node, prefix, Probe(target, node.step.token), most)
            else:
                continue
            if text:
                return _read(text, target)
        return None

    async def text(self, node: Node) -> bytes | None:
        """Return the whole text, unless the relaxed grammar changes nothing at this token."""
        prefix, token, most = _prefix(node), node.step.token, self.search.settings.max_tokens
        if node.refused:
            return await self._once(node, [*prefix, token], Probe(), most)
        return await self._once(node, prefix, Probe(unless=token), most)

    async def _once(self, node: Node, prefix: list[int], probe: Probe, most: int) -> bytes | None:
        if (node, probe.target) not in self._known:
            self._known[node, probe.target] = await self._roll(prefix, probe, most)
        return self._known[node, probe.target]

    async def _roll(self, prefix: list[int], probe: Probe, most: int) -> bytes | None:
        """Return a text of at most so many tokens, prefix included."""
        search, relaxed = self.search, await self.relaxed()
        if (most := min(most, search.settings.max_tokens)) <= len(prefix):
            return self.spell(prefix)
        sampling = search.settings.sampling
        settings = Settings(
            relaxed.key,
            most,
            Sampling(0, sampling.shaping, sampling.bad_words),
            Stopping(guard=False),
            masking.Policy(),
            drafts=search.settings.drafts,
        )
        rollouts = search.rollouts.under(relaxed.built)
        async with aclosing(rollouts.run(settings, Start(probe, prefix))) as reports:
            tokens = [step.token async for report, _ in reports for step in report.steps]
        search.spent.rollouts += 1
        search.spent.tokens += len(tokens)
        return None if tokens in ([], [probe.unless]) else self.spell(prefix + tokens)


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
