"""Prometheus metrics, served on vLLM's /metrics beside its own."""

import re

from prometheus_client import Counter, Histogram

from gadserve import limits

_SECONDS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_TOKENS = (0, 1, 4, 16, 64, 256, 1024, 4096, 16384)
_NATS = (0.01, 0.1, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"gad_{name}", text, ("schema", *labels))


def _histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
    return Histogram(f"gad_{name}", text, ("schema",), buckets=buckets)


requests = _counter("requests", "Constrained requests, by how they ended.", "outcome")
outputs = _counter("outputs", "First candidates.")
schema_valid = _counter("schema_valid", "First candidates that fit the schema or grammar.")
valid_but_wrong = _counter("valid_but_wrong", "Valid first candidates that fail a check.")
check_failures = _counter("check_failures", "Failed checks, over all candidates.", "check")
field_failures = _counter("field_failures", "Failed checks, by field.", "field", "check")
field_overruled = _counter("field_overruled", "Overruled values, by field.", "field")
field_repairs = _counter("field_repairs", "Repaired values, by field.", "field", "check")
regenerations = _counter("regenerations", "Candidates drawn again after a failed check.")
dropped_items = _counter("dropped_items", "Array items removed by on_fail: drop.")
empty_results = _counter("empty_results", "Answers that hold only nulls and empty values.")
answers = _counter("answers", "Returned choices, by whether the draw is proven exact.", "exact")
cache = _counter("grammar_cache", "Look-ups of compiled grammars.", "result")
compile_seconds = _histogram("compile_seconds", "Time to compile a constraint.", _SECONDS)
mask_seconds = _histogram("mask_seconds", "Mean time a token to find an answer's masks.", _SECONDS)
request_seconds = _histogram("request_seconds", "Time to answer a constrained request.", _SECONDS)
search_tokens = _histogram("search_tokens", "Tokens drawn beyond the answer's own.", _TOKENS)
# Prometheus drops the sum of a histogram with negative buckets, hence the sign.
log_mass = _histogram("log_mass", "Minus the estimate of log P(constraint), in nats.", _NATS)

_labels: set[str] = set()
_fields: dict[str, set[str]] = {}  # By schema.


def label(name: str) -> str:
    """Return the `schema` label for a caller's name. Names past the limit share `other`."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", name[:64]) or "unnamed"
    if name not in _labels and len(_labels) >= limits.METRIC_LABELS:
        return "other"
    _labels.add(name)
    return name


def field_label(schema: str, field: str) -> str:
    """Return the `field` label for a folded path. Those past either limit share `other`."""
    field, known = re.sub(r"[^\w/*~.-]", "_", field[:128]), _fields.setdefault(schema, set())
    if field not in known and (
        len(known) >= limits.METRIC_FIELDS_OF_A_SCHEMA
        or sum(map(len, _fields.values())) >= limits.METRIC_FIELDS
    ):
        return "other"
    known.add(field)
    return field
