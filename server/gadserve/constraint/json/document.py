"""Scan a JSON text as it grows, keeping where each value starts and ends."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from gadserve import limits
from gadserve.constraint.json.schema import pointer

_LEXEME = re.compile(
    rb'[\s,:]*+(?:([\[{])|([\]}])|("(?:[^"\\]++|\\.)*+")|(true|false|null)|(-?[\d.eE+-]++))', re.S
)
_WORDS = {b"true": True, b"false": False, b"null": None}


@dataclass(slots=True, eq=False)
class Value:
    """Offsets count bytes. `data` is the parsed value, or as much of it as has closed."""

    data: Any
    start: int
    end: int | None = None
    parent: Value | None = None
    key: str | int = ""
    entry: int = 0  # Where its key starts, or in an array the value itself.
    children: dict[str | int, Value] = field(default_factory=dict)

    @property
    def path(self) -> tuple[str | int, ...]:
        return (*self.parent.path, self.key) if self.parent else ()

    @property
    def current_path(self) -> tuple[str | int, ...]:
        """The path now that items may have been dropped."""
        if self.parent is None:
            return ()
        key = list(self.parent.children).index(self.key) if isinstance(self.key, int) else self.key
        return (*self.parent.current_path, key)

    @property
    def root(self) -> Value:
        return self.parent.root if self.parent else self

    def find(self, path: Iterable[str | int]) -> Value | None:
        """Return the value that was written at a path, unless it has been dropped."""
        node: Value | None = self
        for key in path:
            node = node.children.get(key) if node else None
        return node

    def named(self, json_pointer: str) -> Value | None:
        return next((value for value in self.walk() if pointer(value.path) == json_pointer), None)

    def at(self, current_path: Iterable[str | int]) -> Value:
        node = self
        for key in current_path:
            is_array = isinstance(node.data, list)
            node = list(node.children.values())[int(key)] if is_array else node.children[str(key)]
        return node

    def walk(self) -> Iterator[Value]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def parse(text: bytes) -> Any:
    """Parse strictly, with exact decimals. Raises ValueError."""

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON")

    try:
        data = json.loads(text.decode(), parse_float=Decimal, parse_constant=refuse)
        if b"\\u" in text:
            json.dumps(data, ensure_ascii=False, default=str).encode()  # Finds lone surrogates.
    except (RecursionError, ArithmeticError) as fault:
        raise ValueError("the value is too deep or too large") from fault
    return data


class Document:
    """Feed it ever longer prefixes of one text that the grammar allows."""

    def __init__(self, start: int = 0) -> None:
        self.root: Value | None = None
        self.open: Value | None = None  # The innermost array or object that has not closed.
        self.fault: tuple[Value, str] | None = None
        self.offset = start  # Where the last whole lexeme ends.
        self.key: tuple[str, int] | None = None  # A key that waits for its value, and its start.
        self._depth = 0

    def feed(self, text: bytes, *, final: bool = False) -> Document:
        while not self.fault and (self.open or not self.root):
            match = _LEXEME.match(text, self.offset)
            if match is None or (match[5] and match.end() == len(text) and not final):
                break
            self._take(match)
            self.offset = match.end()
        return self

    def _take(self, match: re.Match[bytes]) -> None:
        opening, closing, string, word, digits = match.groups()
        start, parent = match.start(match.lastindex or 0), self.open
        if closing:
            if parent:
                parent.end, self.open = match.end(), parent.parent
                self._depth -= 1
            return
        if opening:
            data: Any = [] if opening == b"[" else {}
        elif string:
            data = json.loads(string) if b"\\" in string else string[1:-1].decode()
        else:
            data = _WORDS[word] if word else parse(digits)
        if parent and isinstance(parent.data, dict) and self.key is None:
            self.key = (str(data), start)
            if data in parent.children:
                repeated = Value(None, start, match.end(), parent, data, start)
                self.fault = (repeated, "The key stands twice in its object.")
            return
        value = Value(data, start, None if opening else match.end(), parent, entry=start)
        self._attach(value)
        if opening:
            self.open, self._depth = value, self._depth + 1
            if self._depth > limits.DOCUMENT_DEPTH:
                self.fault = (value, f"It nests deeper than {limits.DOCUMENT_DEPTH} levels.")

    def _attach(self, value: Value) -> None:
        if (parent := value.parent) is None:
            self.root = value
            return
        if self.key:
            (value.key, value.entry), self.key = self.key, None
            parent.data[value.key] = value.data
        else:
            value.key = len(parent.data)
            parent.data.append(value.data)
        parent.children[value.key] = value
