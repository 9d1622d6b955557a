"""Send a candidate's tokens as soon as nothing can take them back."""

from collections.abc import Callable
from dataclasses import dataclass

from gadserve.answer.candidate import Candidate
from gadserve.search.tree import Node


@dataclass
class Stream:
    """The stream of one choice. Without `send` it only counts the prefill as sent."""

    send: Callable[[list[Node]], None] | None
    sent: int  # Tokens.
    stop_bytes: int  # The longest stop string, which may be cut from the text's end.
    trigger_bytes: int  # So much prose may be the start of a call that the model is told of.
    prose_header: bytes

    def sent_bytes(self, candidate: Candidate) -> int:
        return candidate.nodes[self.sent - 1].offset if self.sent else 0

    def release(self, candidate: Candidate, hold: float) -> None:
        """Text from byte `hold` on may yet change, unless it is prose before any document."""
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
