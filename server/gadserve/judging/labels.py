"""Which class of a classifier stands for entailment."""

from collections.abc import Collection

_NAMES = ("entailment", "entailed", "supported", "supports")


def entailment_among(labels: Collection[str]) -> str:
    for label in labels:
        if label.lower() in _NAMES:
            return label
    raise ValueError(f"it is no entailment model: its labels are {', '.join(labels)}")
