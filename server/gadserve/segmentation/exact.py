"""The whole text is one segment, so an accepted draw is one from the true posterior."""

from typing import ClassVar, Self

from msgspec import Struct

from gadserve.constraint.reader import Cursor
from gadserve.segmentation.base import IsFree, Subject


class Policy(Struct, frozen=True, tag="exact"):
    horizon: ClassVar[None] = None
    by_field: ClassVar[bool] = False

    @classmethod
    def for_subject(cls, subject: Subject) -> Self | None:
        return cls() if subject.mode == "exact" else None

    def cuts(self, in_free_text: bool, after: Cursor | None, is_free: IsFree) -> bool:
        return False
