"""What is stored of a source. It is built once, and read in place by the API and the engine."""

import json

from msgspec import Struct

# Neither is ever part of UTF-8.
MARK = 0xFE  # A string may end here.
SEPARATOR = 0xFF


class Source(Struct, array_like=True):
    """What is to be indexed: the passages that may be quoted, or the items of a set."""

    texts: list[str]
    names: list[str] | None  # The passages' ids. A set has none, and its items are taken whole.
    folds: bool  # Typography is no difference.


class Index(Struct, frozen=True, array_like=True):
    """A suffix array of the places where a string may begin.

    `data` holds the texts in their plain spelling, with marks, each followed by a separator.
    Then come the *spellings*: a plain text, a separator, another way to write it, a separator.

    `order` holds int32 offsets into `data`, in sorted sections: all the beginnings, those of each
    passage if there are several, and the spellings. `sections` holds their int32 edges.
    """

    data: bytes
    order: bytes
    sections: bytes
    names: bytes  # A line for each passage's id. A set has none.

    @property
    def size(self) -> int:
        return len(self.data) + len(self.order) + len(self.sections) + len(self.names)

    def parts(self) -> list[bytes]:
        return [self.data, self.order, self.sections, self.names]

    def passage_number(self, name: str) -> int | None:
        found = self.names.find(name_lines([name]))
        return None if found < 0 else self.names.count(b"\n", 0, found)


class Origins(Struct, frozen=True, array_like=True):
    """The way from an offset in `Index.data` back to the source's own text. All are int32."""

    counts: bytes  # The plain characters before each block of `data`.
    shifted: bytes  # From each of these plain characters on,
    shifts: bytes  # the original stands so many characters further.
    firsts: bytes  # Where each text begins among the original characters.

    @property
    def size(self) -> int:
        return len(self.counts) + len(self.shifted) + len(self.shifts) + len(self.firsts)


BLOCK = 1024
_NO_CHARACTERS = bytes([*range(0x80, 0xC0), MARK])


def count_plain(data: bytes) -> int:
    """Count the characters that begin in a piece of `Index.data`. A separator is one."""
    return len(data.translate(None, _NO_CHARACTERS))


def name_lines(names: list[str]) -> bytes:
    return "\n".join(["", *map(json.dumps, names), ""]).encode()


def as_json(text: str) -> bytes:
    """Return the body of the JSON string, which is how the index reads a text."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")
