"""Print what users and models wrote."""

from collections.abc import Mapping, Sequence


def printable(text: str) -> str:
    """A model's text must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(text: str, size: int) -> str:
    return text if len(text) <= size else text[: size - 1] + "…"


def table(rows: Sequence[Mapping[str, object]], widest: int = 48) -> str:
    """The keys of the first row are the heading."""
    lines = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    lines = [[shortened(printable(cell), widest) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
