"""What a policy of segmentation has to say."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, Self

from gadserve.constraint.reader import Cursor

IsFree = Callable[[Cursor], bool]  # Whether the model decides at this place how much to write.


class Subject(NamedTuple):
    """What a policy may know of a request."""

    mode: Literal["auto", "exact", "mask"]
    kind: Literal["documents", "choice", "program", "text"]
    horizon: int | None  # The request's own, if it gives one.


class Segmentation(Protocol):
    """Cuts a text into segments, each of which is drawn from its own posterior.

    A cut is final: no loss after it counts against the text before it. So a policy must decide
    from the text up to the cut alone, and alike in every rollout. It is a frozen, tagged `Struct`.
    """

    @classmethod
    def for_subject(cls, subject: Subject) -> Self | None:
        """Return the policy for a request, or None to leave it to the next one."""

    @property
    def horizon(self) -> int | None:
        """How many tokens back a loss may revise a segment. None is all of it."""

    @property
    def by_field(self) -> bool:
        """Whether only a document's values are searched, and its keys are taken as they come."""

    def cuts(self, in_free_text: bool, after: Cursor | None, is_free: IsFree) -> bool:
        """Whether a token ends its segment. It leads to `after`, where that is known."""
