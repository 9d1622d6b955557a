"""Where a text is settled. Each module here is one policy, a `Policy` class."""

import operator
from functools import reduce
from importlib import import_module
from typing import TYPE_CHECKING

from gadserve.segmentation.base import Segmentation, Subject

__all__ = ["AnySegmentation", "Segmentation", "Subject", "segmentation_for"]

# A request gets the first policy that takes it.
_NAMES = ("masking", "exact", "programs", "fields", "free_text")
_POLICIES: list[type[Segmentation]] = [import_module(f"{__name__}.{n}").Policy for n in _NAMES]

if TYPE_CHECKING:
    AnySegmentation = Segmentation
else:  # A policy travels to the scheduler as a member of a tagged union.
    AnySegmentation = reduce(operator.or_, _POLICIES)


def segmentation_for(subject: Subject) -> Segmentation:
    return next(filter(None, (policy.for_subject(subject) for policy in _POLICIES)))
