"""Every token is settled as it is drawn, as on other servers."""

from typing import ClassVar, Self

from msgspec import Struct

from gadserve.constraint.reader import Cursor
from gadserve.segmentation.base import IsFree, Subject


class Policy(Struct, frozen=True, tag="masking"):
    horizon: ClassVar[int] = 0
    by_field: bool = False

    @classmethod
    def for_subject(cls, subject: Subject) -> Self | None:
        revises_nothing = subject.mode == "mask" or subject.horizon == 0
        return cls(by_field=subject.kind == "documents") if revises_nothing else None

    def cuts(self, in_free_text: bool, after: Cursor | None, is_free: IsFree) -> bool:
        return True
