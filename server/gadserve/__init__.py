"""Grammar-aligned, checked structured output on vLLM."""

from gadserve.helpers import Check, Enforce, Equals, In, Language, Lookup, OnFail, Quote, Rule, Sum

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
    "Sum",
]
