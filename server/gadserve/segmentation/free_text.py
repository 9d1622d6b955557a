"""The text is settled wherever the model decides how much to write.

Over a long text the true posterior favours an early end, since each further token can only lose
mass. With these cuts the model chooses the length as it does under masking.
"""

from typing import ClassVar, Self

from msgspec import Struct

from gadserve import tuning
from gadserve.constraint.expr import Flag
from gadserve.constraint.reader import Cursor
from gadserve.segmentation.base import IsFree, Subject

_OPEN = int(Flag.OPEN)


class Policy(Struct, frozen=True, tag="free_text"):
    horizon: int | None
    by_field: ClassVar[bool] = False

    @classmethod
    def for_subject(cls, subject: Subject) -> Self:
        usual = None if subject.kind == "choice" else tuning.HORIZON
        return cls(subject.horizon or usual)

    def cuts(self, in_free_text: bool, after: Cursor | None, is_free: IsFree) -> bool:
        return in_free_text or (after is not None and reaches_free_text(after, is_free))


def reaches_free_text(after: Cursor, is_free: IsFree) -> bool:
    """Whether a token has passed a choice of length, or stops at one."""
    return bool(after.crossed & _OPEN) or is_free(after)
