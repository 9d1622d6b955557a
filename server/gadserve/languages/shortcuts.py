"""Add alternatives that change no language, but let XGrammar decide more tokens ahead of time.

Most vocabularies have some 14,000 tokens that are a mark and a word, such as `(name` or `.id`.
XGrammar parses a token anew at each step unless it ends within the rule in which it begins, and
for these that takes hundreds of milliseconds. So wherever any word may follow a mark, a *shortcut*
stands beside that mark: the mark, then a word that never ends. It completes no text, and each
beginning that it allows is one of a real name too.
"""

import re
import string
from collections.abc import Iterator
from functools import cache

Rules = dict[str, str]
Pieces = list[str]  # Of a rule's body: its symbols, brackets, bars and quantifiers.

SYMBOL = r'"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|[a-z][a-z0-9-]*'
_PIECE = re.compile(rf"{SYMBOL}|[()|?*+]")
_MARKS = frozenset(string.punctuation) - frozenset("_\\\"'")
_ANY_WORD = ("bare-name", "any-word")
_GAPS = ("gap", "inner-gap")
_ENDLESS = {
    "endless-word": "[a-zA-Z_] [a-zA-Z0-9_]* no-text",
    "no-text": r"[^\u0000-\U0010ffff] no-text",
}


def with_shortcuts(rules: Rules) -> Rules:
    """The rule `before-tab` has blanks that make a gap with a tab after them."""
    pieces = {name: _PIECE.findall(body) for name, body in rules.items()}
    wordy, added = _beginning_with_any_word(pieces), dict(_ENDLESS)
    marks_of = cache(lambda symbol: _marks(symbol, pieces))

    def rewritten(name: str) -> str:
        written = (with_shortcut(pieces[name], at) for at in range(len(pieces[name])))
        return _PIECE.sub(lambda _: next(written), rules[name])

    def with_shortcut(body: Pieces, at: int) -> str:
        symbol = body[at]
        if not (marks := marks_of(symbol)) or wordy.isdisjoint(_first_symbols(body, at + 1)):
            return symbol
        shortcut = "shortcut-" + "".join(sorted(marks)).encode().hex()
        added[shortcut] = f"{_one_of(marks)} endless-word"
        if symbol in _GAPS:
            return f"({symbol} | before-tab {shortcut})"
        spaced = f' | " " {shortcut}' if "near-" in symbol else ""
        return f"({symbol} | {shortcut}{spaced})"

    return {name: rewritten(name) for name in rules} | added


def _beginning_with_any_word(pieces: dict[str, Pieces]) -> set[str]:
    firsts = {name: set(_first_symbols(["(", *body, ")"], 0)) for name, body in pieces.items()}
    wordy = set(_ANY_WORD)
    while more := {name for name in firsts.keys() - wordy if firsts[name] & wordy}:
        wordy |= more
    return wordy


def _first_symbols(body: Pieces, at: int) -> Iterator[str]:
    """Yield symbols that may come first from this piece on. To miss one only costs time."""
    if at == len(body):
        return
    piece, after = body[at], at + 1
    if piece in (")", "?", "*", "+"):
        yield from _first_symbols(body, after)
    elif piece == "|":
        *_, (_, group_end) = _alternatives(body, after)
        yield from _first_symbols(body, group_end)
    else:
        if piece == "(":
            for start, end in _alternatives(body, at + 1):
                yield from _first_symbols(body, start)
                after = end + 1
        else:
            yield piece
        if piece.startswith("maybe-") or body[after : after + 1] in (["?"], ["*"]):
            yield from _first_symbols(body, after)


def _alternatives(body: Pieces, start: int) -> Iterator[tuple[int, int]]:
    """Yield the range of each, up to the end of the group."""
    depth = 0
    for at, piece in enumerate([*body, ")"][start:], start):
        if depth == 0 and piece in ("|", ")"):
            yield start, at
            start = at + 1
        if (depth := depth + (piece == "(") - (piece == ")")) < 0:
            return


def _marks(symbol: str, pieces: dict[str, Pieces]) -> set[str]:
    """Return the marks that are, each alone, a text of this symbol."""
    if symbol in _GAPS:
        return {"\t"}
    if symbol.startswith('"'):
        return {symbol[1:-1]} & _MARKS
    if symbol.startswith("["):
        return set(re.findall(symbol, "".join(_MARKS)))
    body = pieces.get(symbol, [])
    alone = (body[start] for start, end in _alternatives(body, 0) if end == start + 1)
    return {mark for each in alone for mark in _marks(each, pieces)}


def _one_of(marks: set[str]) -> str:
    return "[" + "".join(f"\\u{ord(mark):04x}" for mark in sorted(marks)) + "]"
