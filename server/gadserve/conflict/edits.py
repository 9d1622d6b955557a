"""Changes to a drawn text: a value in another spelling, a snapped quote, an earlier end."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from gadserve.constraint.json.document import Value

_encoder = msgspec.json.Encoder(decimal_format="number")


class Edit(NamedTuple):
    """These bytes stand in for a range of the drawn text."""

    start: int
    end: int
    data: bytes

    @classmethod
    def of(cls, value: Value, data: Any) -> "Edit":
        assert value.end is not None
        return cls(value.start, value.end, encode(data))


def encode(data: Any) -> bytes:
    return _encoder.encode(data)


def outermost(edits: Iterable[Edit]) -> list[Edit]:
    """Put edits in order, without those that lie within another. Of two alike, the last stands."""
    by_range = {(edit.start, -edit.end): edit for edit in edits}
    kept: list[Edit] = []
    for _, edit in sorted(by_range.items()):
        if not kept or edit.start >= kept[-1].end:
            kept.append(edit)
    return kept


def apply(drawn: bytes, edits: Sequence[Edit]) -> bytes:
    pieces, done = [], 0
    for start, end, data in edits:
        pieces += [drawn[done:start], data]
        done = end
    return b"".join([*pieces, drawn[done:]]) if edits else drawn


def drawn_offset(offset: int, edits: Sequence[Edit]) -> int:
    """Map an offset of the edited text back. One within an edit goes to that edit's end."""
    for start, end, data in edits:
        if offset <= start:
            break
        offset = max(offset - len(data), start) + end - start
    return offset
