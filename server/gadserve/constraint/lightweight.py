"""XGrammar for a process that forks."""

import sys
from unittest.mock import MagicMock


def import_xgrammar_lightly() -> None:
    """Grammars use neither torch nor transformers, which would cost 600 MB and a slow fork."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    import tvm_ffi  # noqa: F401

    for name in ("torch", "transformers"):
        sys.modules[name] = MagicMock()
