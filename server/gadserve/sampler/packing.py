"""A step's rows as one array, so that one copy takes them to the device.

It starts with columns, of a word for each row and one more. A column of lists holds the offset
in bytes at which each row's list starts, and last where they all end. From there on, the values
or counts lie in the same order. A step in which no row is shaped has no column from `PROMPT` on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gadserve.sampler.columns import Columns
from gadserve.sampler.rows import Shaping

SOURCE, MASK, TEMPERATURE, UNIFORM, DEFAULT, LISTED, PEEK, PROMPT, SEEN, COLUMNS = range(10)
# Each row's settings follow the columns, as floats. The device fills in the floor and the gain.
TOP_K, TOP_P, MIN_P, REPETITION, PRESENCE, FREQUENCY, FLOOR, GAIN, SETTINGS = range(9)
_NO_SETTINGS = np.array([*Shaping(), -math.inf, 0], np.float32)

Sources = Sequence[int] | NDArray[np.integer]


class Packed(NamedTuple):
    words: NDArray[np.int32]
    peeks: int  # How many tokens, over all rows.
    seen: int  # Likewise.
    shaped: bool
    truncates: bool


def pack(sources: Sources, rows: Columns) -> Packed:
    numbers, shaped = rows.numbers(), bool(rows.shapings)
    table = np.zeros((COLUMNS if shaped else PROMPT, rows.size + 1), np.int32)
    table[SOURCE, :-1], table[MASK, :-1] = sources, numbers["mask"]
    with np.errstate(over="ignore"):
        for column, name in (
            (TEMPERATURE, "temperature"),
            (UNIFORM, "uniform"),
            (DEFAULT, "default"),
        ):
            table.view(np.float32)[column, :-1] = numbers[name]
        settings_RS = _settings(rows) if shaped else _NO_SETTINGS[None][:0]
    lists = [(LISTED, "listed", rows.tokens + rows.values), (PEEK, "peek", rows.peeks)]
    if shaped:
        table[PROMPT, :-1] = numbers["prompt"]
        lists.append((SEEN, "seen", rows.seen + rows.counts))
    start = table.nbytes + settings_RS.nbytes
    for column, name, entries in lists:
        if entries:
            numbers[name].cumsum(out=table[column, 1:])
            table[column] += start
            start += len(entries)
    parts = [table.tobytes(), settings_RS.tobytes(), *(entries for _, _, entries in lists)]
    truncates = shaped and bool((settings_RS[:, :REPETITION] != _NO_SETTINGS[:REPETITION]).any())
    words = np.frombuffer(b"".join(parts), np.int32)
    return Packed(words, len(rows.peeks) // 4, len(rows.seen) // 4 * shaped, shaped, truncates)


def _settings(rows: Columns) -> NDArray[np.float32]:
    settings_RS = _NO_SETTINGS[None].repeat(rows.size, 0)
    given = np.frombuffer(rows.shapings).reshape(-1, FLOOR)
    settings_RS[rows.numbers()["shaped"] != 0, :FLOOR] = given
    return settings_RS
