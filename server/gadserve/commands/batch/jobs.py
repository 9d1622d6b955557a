"""Give each line of the input an id that is the same in every run."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from gadserve.commands.lines import Line, read_lines

ID_PREFIX = "batch_req_"


class Counts:
    """A counter of texts. It lives in a temporary file, and takes no more memory as it grows."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE counts (key PRIMARY KEY, count) WITHOUT ROWID")

    def add(self, key: str | bytes) -> int:
        """Return how often it had been added before."""
        before = self[key]
        self._database.execute("REPLACE INTO counts VALUES (?, ?)", (key, before + 1))
        return before

    def __getitem__(self, key: str | bytes) -> int:
        found = self._database.execute("SELECT count FROM counts WHERE key = ?", (key,))
        return int((found.fetchone() or [0])[0])

    def close(self) -> None:
        self._database.close()


class Job(NamedTuple):
    id: str  # Of the line's content, so that lines may be added, mended or moved between runs.
    line: Line


def read_jobs(path: Path) -> Iterator[Job]:
    with closing(Counts()) as seen:
        for line in read_lines(path):
            name = line.request.custom_id
            if line.fault is None and name is None:
                line = line._replace(fault="It needs a custom_id.")
            repeats = seen.add(_digest(line.text) if line.fault else repr(name))
            if line.fault is None and repeats:
                line = line._replace(fault="An earlier line has the same custom_id.")
            yield Job(ID_PREFIX + _digest(line.text + b" %d" % repeats).hex(), line)


def _digest(text: bytes) -> bytes:
    return blake2b(text, digest_size=16).digest()
