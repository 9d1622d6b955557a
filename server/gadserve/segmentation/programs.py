"""A program is settled by the horizon alone.

Most tokens may follow within an expression, but that makes it no free text.
"""

from typing import ClassVar, Self

from msgspec import Struct

from gadserve import tuning
from gadserve.constraint.reader import Cursor
from gadserve.segmentation.base import IsFree, Subject


class Policy(Struct, frozen=True, tag="programs"):
    horizon: int
    by_field: ClassVar[bool] = False

    @classmethod
    def for_subject(cls, subject: Subject) -> Self | None:
        return cls(subject.horizon or tuning.HORIZON) if subject.kind == "program" else None

    def cuts(self, in_free_text: bool, after: Cursor | None, is_free: IsFree) -> bool:
        return False
