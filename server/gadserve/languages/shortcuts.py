"""Add alternatives that change no language, but let XGrammar decide more tokens ahead of time.

Most vocabularies have some 14,000 tokens that are a mark and a word, such as `(name` or `.id`.
XGrammar parses a token anew at each step unless it ends within the rule in which it begins, and
for these that takes hundreds of milliseconds. So wherever any word may follow a mark, a *shortcut*
stands beside that mark: the mark, then a word that never ends. It completes no text, and each
beginning that it allows is one of a real name too.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

Rules = dict[str, str]
Pieces = list[str]  # Of a rule's body: its symbols, brackets, bars and quantifiers.

SYMBOL = r'"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|[a-z][a-z0-9-]*'
_PIECE = re.compile(rf"{SYMBOL}|[()|?*+]")
_MARKS = "!#$%&()*+,-./:;<=>?@[]^`{|}~"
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
    marks_of = cache(lambda symbol: _marks_by_lead(symbol, pieces))

    def rewritten(name: str) -> str:
        written = (with_shortcut(pieces[name], at) for at in range(len(pieces[name])))
        return _PIECE.sub(lambda _: next(written), rules[name])

    def with_shortcut(body: Pieces, at: int) -> str:
        symbol, options = body[at], [body[at]]
        if marks_of(symbol) and not wordy.isdisjoint(_first_symbols(body, at + 1)):
            for lead, marks in marks_of(symbol).items():
                shortcut = "shortcut-" + "".join(sorted(marks)).encode().hex()
                added[shortcut] = f"{_one_of(marks)} endless-word"
                options.append(f"{lead} {shortcut}")
        return f"({' | '.join(options)})" if options[1:] else symbol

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


def _marks_by_lead(symbol: str, pieces: dict[str, Pieces]) -> dict[str, set[str]]:
    by_lead = defaultdict(set)
    for lead, mark in _led_marks(symbol, pieces):
        by_lead[lead].add(mark)
    return by_lead


def _led_marks(symbol: str, pieces: dict[str, Pieces]) -> Iterator[tuple[str, str]]:
    """Yield the texts of a symbol that are one mark, each after its *lead*: a blank or nothing."""
    if symbol in _GAPS:
        yield "before-tab", "\t"
    elif symbol.startswith('"'):
        yield from (("", mark) for mark in _MARKS if symbol[1:-1] == mark)
    elif symbol.startswith("["):
        yield from (("", mark) for mark in re.findall(symbol, _MARKS))
    else:
        yield from _led_marks_of_rule(pieces.get(symbol, []), pieces)


def _led_marks_of_rule(body: Pieces, pieces: dict[str, Pieces]) -> Iterator[tuple[str, str]]:
    for start, end in _alternatives(body, 0):
        match body[start:end]:
            case [alone]:
                yield from _led_marks(alone, pieces)
            case [blank, last] if blank in ('" "', *_GAPS):
                yield from ((blank, mark) for lead, mark in _led_marks(last, pieces) if not lead)


def _one_of(marks: set[str]) -> str:
    return "[" + "".join(f"\\u{ord(mark):04x}" for mark in sorted(marks)) + "]"
