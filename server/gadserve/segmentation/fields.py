"""Each value of a JSON document is a segment, so surprise at a later key changes no field."""

from typing import ClassVar, Self

from msgspec import Struct

from gadserve import tuning
from gadserve.constraint.expr import Flag
from gadserve.constraint.reader import Cursor
from gadserve.segmentation.base import IsFree, Subject
from gadserve.segmentation.free_text import reaches_free_text

_SEAM = int(Flag.KEY | Flag.VALUE)


class Policy(Struct, frozen=True, tag="fields"):
    horizon: ClassVar[int] = tuning.HORIZON
    by_field: ClassVar[bool] = True

    @classmethod
    def for_subject(cls, subject: Subject) -> Self | None:
        """A request that gives a horizon asks to revise across fields."""
        return cls() if subject.kind == "documents" and subject.horizon is None else None

    def cuts(self, in_free_text: bool, after: Cursor | None, is_free: IsFree) -> bool:
        if in_free_text or after is None:
            return in_free_text
        return bool(after.crossed & _SEAM) or reaches_free_text(after, is_free)
