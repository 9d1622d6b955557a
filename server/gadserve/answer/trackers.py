"""The trackers of the grammars that the API process has read texts by of late."""

import msgspec

from gadserve.constraint.spec import Program
from gadserve.constraint.tracker import Tracker
from gadserve.rollout.recent import remember

_MOST = 64
_MOST_OBJECTS = 100_000  # In all of them. A tracker grows as it is used.
_PROGRAM_BYTES_AN_OBJECT = 60


class Trackers:
    def __init__(self) -> None:
        self._recent: dict[bytes, Tracker] = {}

    def of(self, program: bytes) -> Tracker:
        """The program must have a tracker."""
        if (tracker := self._recent.pop(program, None)) is None or len(tracker) > _MOST_OBJECTS:
            grammar = msgspec.msgpack.decode(program, type=Program).grammar
            assert grammar
            tracker = Tracker(grammar)
        self._make_room()
        remember(self._recent, program, tracker, _MOST)
        return tracker

    def _make_room(self) -> None:
        held = 0
        for program, tracker in reversed([*self._recent.items()]):
            held += len(tracker) + len(program) // _PROGRAM_BYTES_AN_OBJECT
            if held > _MOST_OBJECTS:
                del self._recent[program]
