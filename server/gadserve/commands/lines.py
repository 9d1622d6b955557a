"""Read a file in OpenAI's batch format, a line at a time."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec

from gadserve import limits

CHAT = "/v1/chat/completions"
_ROUTE = re.compile(r"(/[\w.-]+)+", re.ASCII)


class Request(msgspec.Struct):
    """`body` stays as it was written, so that no number is rounded on its way."""

    custom_id: str | int | None = None
    method: str = "POST"
    url: str = CHAT
    body: msgspec.Raw = msgspec.Raw()
    expected: msgspec.Raw = msgspec.Raw()


class _Body(msgspec.Struct):
    stream: bool | None = None
    background: bool | None = None


class Line(NamedTuple):
    number: int
    text: bytes  # Without white space, if it is JSON.
    request: Request  # As much of it as could be read.
    fault: str | None = None


def read_lines(path: Path) -> Iterator[Line]:
    """Yield each line that is not blank. One that is no request says why."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, text in enumerate(_texts(file), 1):
            if text.strip():
                yield _line(number, text)


def _texts(file: TextIO) -> Iterator[str]:
    """Of a line that is too long, yield the start."""
    while text := file.readline(limits.LINE_CHARACTERS + 1):
        yield text.rstrip("\n")
        while text and not text.endswith("\n"):
            text = file.readline(limits.LINE_CHARACTERS)


def _line(number: int, written: str) -> Line:
    text, request = written.encode(errors="replace"), Request()
    if len(written) > limits.LINE_CHARACTERS:
        return Line(number, text, request, f"It has over {limits.LINE_CHARACTERS} characters.")
    try:
        # Files that were joined may each begin with a byte order mark.
        text = msgspec.json.format(written.removeprefix("\ufeff").encode(), indent=-1)
        request = msgspec.json.decode(text, type=Request)
    except UnicodeError:
        return Line(number, text, request, "It is not UTF-8. Save the file as UTF-8.")
    except (ValueError, RecursionError) as fault:
        return Line(number, text, request, f"It is not one request as JSON: {fault}.")
    return Line(number, text, request, _flaw(request))


def _flaw(request: Request) -> str | None:
    if request.method.upper() != "POST":
        return "Its method must be POST."
    if not _ROUTE.fullmatch(request.url):
        return f"Its url must be a path, such as {CHAT}."
    if bytes(memoryview(request.body)[:1]) != b"{":
        return "It needs a body, as an object."
    try:
        body = msgspec.json.decode(request.body, type=_Body)
    except ValueError as fault:
        return f"Its body is malformed: {fault}."
    if body.stream or body.background:
        return "Its body cannot have stream or background: the answer goes into a file."
    return None
