"""The evaluation data: `read("gsm8k/test.jsonl")`. None of it lives in this repository."""

import gzip
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = REPOSITORY.parent / "shared" / "data"

Json = dict[str, Any]
T = TypeVar("T")


def read(name: str, root: Path = DATA) -> Any:
    """Return the records of a `.jsonl` file or the value of a `.json` file, gzipped or not."""
    raw = (root / name).read_bytes()
    if name.endswith(".gz"):
        raw = gzip.decompress(raw)
    if name.removesuffix(".gz").endswith(".jsonl"):
        return [json.loads(line) for line in raw.splitlines() if line.strip()]
    return json.loads(raw)


def shuffled(records: Iterable[T]) -> list[T]:
    """Shuffle the same way each time: any prefix is a fair sample, and a longer one extends it."""
    order = list(records)
    random.Random(0).shuffle(order)
    return order
