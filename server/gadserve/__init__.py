"""Grammar-aligned, checked structured output on vLLM."""

from gadserve_client.helpers import (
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
