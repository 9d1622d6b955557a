"""Grammar-aligned, checked structured output on vLLM."""

from gadserve.helpers import (
    Check,
    Enforce,
    Equals,
    In,
    Language,
    Lookup,
    OnFail,
    Quote,
    Rule,
    Stated,
    Sum,
    Supported,
)

__all__ = [
    "Check",
    "Enforce",
    "Equals",
    "In",
    "Language",
    "Lookup",
    "OnFail",
    "Quote",
    "Rule",
    "Stated",
    "Sum",
    "Supported",
]
