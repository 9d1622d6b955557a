"""Read the files that a command is given."""

import json
from pathlib import Path
from typing import Any


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as fault:
        raise ValueError(f"{path} is not JSON: {fault}.") from None
