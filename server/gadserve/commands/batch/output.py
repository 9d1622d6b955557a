"""The output file, which is also the only record of what has been done."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from gadserve.commands.batch.jobs import ID_PREFIX
from gadserve.commands.batch.records import Record

_START = b'{"id":"' + ID_PREFIX.encode()


class Output:
    """A kill at any moment leaves whole records, and at most the start of one more."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        if self._path.exists() and not self._path.is_file():
            raise ValueError(f"{path} is no regular file, so a run could not go on from it.")
        self._file = _locked(self._path)

    def records(self) -> Iterator[Record]:
        """Yield the whole records, and then cut off any other."""
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            try:
                yield msgspec.json.decode(line, type=Record)
            except ValueError:
                if line.endswith(b"\n") or not _START.startswith(line[: len(_START)]):
                    raise ValueError(
                        f"Line {number} of {self._path} is not a record of gad batch. "
                        "Name another output file."
                    ) from None
                self._file.truncate(self._file.tell() - len(line))
                return
            if not line.endswith(b"\n"):
                self._file.write(b"\n")
                return

    def keep_only(self, is_kept: Callable[[Record], bool]) -> None:
        """The file is replaced in one step, so a kill leaves the old one or the new."""
        draft = self._path.with_name(f".{self._path.name}.new")
        new = _locked(draft)
        new.truncate(0)
        shutil.copymode(self._path, draft)
        new.writelines(map(_encoded, filter(is_kept, self.records())))
        _save(new)
        draft.replace(self._path)
        self._file.close()
        self._file = new

    def add(self, record: Record) -> None:
        self._file.write(_encoded(record))
        self._file.flush()

    def close(self) -> None:
        with self._file:
            _save(self._file)


def _locked(path: Path) -> BinaryIO:
    file = path.open("a+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise ValueError(f"Another gad batch is writing {path}.") from None
    return file


def _encoded(record: Record) -> bytes:
    """JSON allows these three in a string, but `str.splitlines` would break a line at them."""
    line = msgspec.json.encode(record)
    for character in "\x85\u2028\u2029":
        line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line + b"\n"


def _save(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
