"""One draw: the tokens that the model wrote, and the text that the client would receive."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gadserve.checks.review import Outcome
from gadserve.conflict.audit import Bend
from gadserve.conflict.edits import Edit, apply, drawn_offset, outermost
from gadserve.rollout.messages import End, Ending
from gadserve.search.tree import Node, within
from gadserve.violations import Violation


@dataclass
class Candidate:
    """The settled part of a draw. The offsets of `outcome` are those of `drawn`."""

    nodes: list[Node] = field(default_factory=list)
    drawn: bytes = b""
    edits: list[Edit] = field(default_factory=list)
    text: bytes = b""  # With the edits, which is what the checker judged.
    outcome: Outcome = field(default_factory=Outcome)
    bends: list[Bend] = field(default_factory=list)
    filled: list[str] = field(default_factory=list)  # The paths that the guard wrote.
    implausible: list[Violation] = field(default_factory=list)  # Failures that only a bend cured.

    @property
    def ending(self) -> Ending | None:
        return self.nodes[-1].ending if self.nodes else None

    @property
    def is_whole(self) -> bool:
        """Whether the model ended it, and `max_tokens` took nothing from it."""
        return bool(self.ending and self.ending.kind == End.STOP) and not self.filled

    @property
    def answer(self) -> bytes:
        """The text without the items that were dropped."""
        return apply(self.drawn, self.changes())

    def edit(self, edits: list[Edit]) -> None:
        self.edits = outermost(edits)
        self.text = apply(self.drawn, self.edits)

    def drawn_offset(self, offset: int) -> int:
        return drawn_offset(offset, self.edits)

    def is_prose(self, node: Node, header: bytes) -> bool:
        """Whether a token is free text, or a part of the `header` that has announced some."""
        announces = node.offset <= len(header) and self.drawn.startswith(header)
        return node.step.prose or (bool(header) and announces)

    def within(self, start: int, end: int) -> list[Node]:
        return within(self.nodes, start, end)

    def tokens(self, encode: Callable[[bytes], list[int]]) -> tuple[int, list[int]]:
        """Return how many leading nodes stand as drawn, and the answer's tokens after them."""
        ending, changes = self.ending, self.changes()
        assert ending
        own = self.nodes[: len(self.nodes) - (ending.kind == End.CLOSED)]
        if not changes:
            return len(own), list(ending.closing)
        kept = [node for node in own if node.offset <= changes[0].start]
        rest = self.answer[kept[-1].offset if kept else 0 :]
        return len(kept), encode(rest)

    def token_count(self, encode: Callable[[bytes], list[int]]) -> int:
        kept, rest = self.tokens(encode)
        return kept + len(rest)

    def changes(self) -> list[Edit]:
        return outermost([*self.edits, *(Edit(*span, b"") for span in self.outcome.removed)])
