"""Choose where a document that ran out of tokens ends, so that the least of it is invented.

The engine closes the text at its last token. Going back to an earlier whole member often needs
brackets alone, and then nothing stands in the answer that the model did not write.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gadserve.conflict.edits import Edit
from gadserve.constraint.expr import Flag
from gadserve.constraint.json.document import Document
from gadserve.constraint.json.schema import pointer
from gadserve.constraint.reader import Cursor


class Closing(NamedTuple):
    edit: Edit | None  # None keeps the engine's own.
    filled: list[str]  # The paths of the values that the guard wrote, or cut short.


def best_closing(
    start: Cursor, text: bytes, written: int, sent: int, fits: Callable[[Edit], bool]
) -> Closing:
    """The model wrote so many bytes of `text`, and so many have been sent."""
    cursor = start.advance(text[:written])
    if cursor is None or cursor.state.flags & Flag.PROSE:
        return Closing(None, [])
    try:
        best = Closing(None, _filled(cursor.document, text, written, cut_short=True))
        ends = list(_whole_members(Document(cursor.document).feed(cursor.text)))
    except ValueError:  # The end came between the documents of a tag.
        return Closing(None, [])
    for end in ends:
        earlier = start.advance(text[:end]) if best.filled and end >= sent else None
        if earlier is None:
            continue
        edit = Edit(end, len(text), earlier.state.closing())
        filled = _filled(cursor.document, text[:end] + edit.data, end, cut_short=False)
        if len(filled) < len(best.filled) and fits(edit):
            best = Closing(edit, filled)
    return best


def without_last_words(text: str, tokens: int, encode: Callable[[bytes], list[int]]) -> str:
    """Take about so many tokens off the end of a text, in whole words. The first word stays."""
    while tokens > 0 and len(parts := text.rsplit(maxsplit=1)) == 2:
        tokens -= len(encode(text[len(parts[0]) :].encode()))
        text = parts[0]
    return text


def unfinished_member(document: Document, text: bytes) -> int | None:
    """Return the end of the last whole member, if only a comma and a key stand after it."""
    value_begun = document.open is None or (
        (document.key or isinstance(document.open.data, list))
        and text[document.offset :].strip(b",: \t\r\n")
    )
    return None if value_begun else next(_whole_members(document))


def _whole_members(document: Document) -> Iterator[int]:
    """Yield where the last whole member ends in each open array or object, the innermost first."""
    container = document.open
    while container:
        ends = (child.end for child in reversed(container.children.values()) if child.end)
        yield next(ends, container.start + 1)
        container = container.parent


def _filled(start: int, text: bytes, written: int, cut_short: bool) -> list[str]:
    """With `cut_short`, the text stopped at no boundary, so a number there may have gone on."""
    root = Document(start).feed(text, final=True).root
    filled = []
    for value in root.walk() if root else ():
        if isinstance(value.data, list | dict):
            invented = value.start >= written and not value.children
        else:
            is_open = cut_short and text[written - 1 : written].isdigit()
            invented = (value.end or 0) + is_open > written
        filled += [pointer(value.path)] * invented
    return filled
