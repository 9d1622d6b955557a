"""The ways in which `gad eval`, `gad compare` and the benchmarks send one request."""

from typing import Any

Json = dict[str, Any]

# Makes gadserve answer as other servers do.
MASKING: Json = {"alignment": {"mode": "mask"}, "checks": False, "retries": 0, "scratchpad": 0}


def aligned(request: Json, **fields: Any) -> Json:
    """The request's own settings stand, unless they turn alignment off."""
    given = request.get("alignment")
    alignment = given if isinstance(given, dict) else {}
    return request | {"alignment": {k: v for k, v in alignment.items() if v != "mask"} | fields}
