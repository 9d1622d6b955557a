"""Send a candidate's text as soon as nothing can take it back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gadserve.answer.candidate import Candidate
from gadserve.conflict.edits import Edit, apply
from gadserve.search.tree import Node

Piece = list[Node] | bytes  # Tokens as they were drawn, or text with its edits.


class Sent(NamedTuple):
    """In bytes of the drawn text."""

    as_drawn: int
    in_all: int


@dataclass
class Stream:
    """The stream of one choice. Without `send` it only counts the prefill as sent.

    It sends tokens up to the first edit. Only a list of claims goes on from there, as text.
    """

    send: Callable[[Piece], None] | None
    sent: int  # The tokens of which any part has been sent.
    stop_bytes: int  # The longest stop string, which may be cut from the text's end.
    trigger_bytes: int  # So much prose may be the start of a call that the model is told of.
    prose_header: bytes
    text: bytes | None = None  # All that has been sent, once some of it went as text.
    _extent: Sent | None = None

    def sent_bytes(self, candidate: Candidate) -> Sent:
        size = candidate.nodes[self.sent - 1].offset if self.sent else 0
        return self._extent or Sent(size, size)

    def release(self, candidate: Candidate, hold: float) -> None:
        """Text from byte `hold` on may yet change, unless it is prose before any document."""
        changes, settled = candidate.changes(), candidate.outcome.settled
        has_logprobs = bool(candidate.nodes) and candidate.nodes[-1].logprobs is not None
        if 0 < settled <= min(hold, self._reach(candidate)) and not has_logprobs:
            self._send_text(candidate, [each for each in changes if each.start < settled], settled)
        elif self.text is None:
            self._send_tokens(candidate, min([hold, *(each.start for each in changes)]))

    def _send_text(self, candidate: Candidate, changes: list[Edit], end: int) -> None:
        assert self.send
        sent = self.sent_bytes(candidate)
        if end > sent.in_all:
            before = candidate.drawn[: sent.as_drawn] if self.text is None else self.text
            self.text = apply(candidate.drawn[:end], changes)
            self._extent = Sent(sent.as_drawn, end)
            self.sent = len(candidate.within(0, end))
            self.send(self.text[len(before) :])

    def _send_tokens(self, candidate: Candidate, hold: float) -> None:
        assert self.send
        nodes, count, reach = candidate.nodes, self.sent, self._reach(candidate)
        is_leading_prose = not count or candidate.is_prose(nodes[count - 1], self.prose_header)
        while count < len(nodes) and nodes[count].offset <= reach:
            is_leading_prose &= candidate.is_prose(nodes[count], self.prose_header)
            if not is_leading_prose and nodes[count].offset > hold:
                break
            count += 1
        if count > self.sent:
            self.send(nodes[self.sent : count])
            self.sent = count

    def _reach(self, candidate: Candidate) -> int:
        end = len(candidate.drawn)
        if self.trigger_bytes:
            unsent = candidate.nodes[self.sent :]
            calls = (n.offset for n in unsent if not candidate.is_prose(n, self.prose_header))
            end = next(calls, end)
        return end - max(self.stop_bytes, self.trigger_bytes)
