"""Results on disk, so that a run resumes, and as Markdown tables."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from loadtest.harness.data import REPOSITORY, Json

RESULTS = REPOSITORY / "results"


class Store:
    """An append-only JSONL file. Of records that agree in the `key` fields, the last counts."""

    def __init__(self, path: Path, key: Sequence[str]) -> None:
        self.path, self._fields = path, key
        self._records: dict[tuple[Any, ...], Json] = {}
        text = path.read_text() if path.exists() else ""
        self._torn = bool(text) and not text.endswith("\n")
        for line in text.splitlines():
            with suppress(json.JSONDecodeError):  # A killed run can leave half a line.
                record = json.loads(line)
                self._records[self._key(record)] = record

    def __contains__(self, record: Json) -> bool:
        return self._key(record) in self._records

    @property
    def records(self) -> list[Json]:
        return list(self._records.values())

    def add(self, record: Json) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write("\n" * self._torn + json.dumps(record) + "\n")
        self._torn = False
        self._records[self._key(record)] = record

    def _key(self, record: Json) -> tuple[Any, ...]:
        return tuple(record[name] for name in self._fields)


def grouped(records: Iterable[Json], *fields: str) -> dict[tuple[Any, ...], list[Json]]:
    groups: dict[tuple[Any, ...], list[Json]] = {}
    for record in records:
        groups.setdefault(tuple(record[name] for name in fields), []).append(record)
    return groups


def table(rows: Sequence[Json]) -> str:
    """Render rows as Markdown, leaving out the columns that no row fills."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name) is not None for row in rows)]
    body = [[_cell(row.get(name)) for name in columns] for row in rows]
    lines = [columns, ["---"] * len(columns), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else "No results."


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.2f}"
    return "" if value is None else str(value).replace("|", r"\|").replace("\n", " ")
