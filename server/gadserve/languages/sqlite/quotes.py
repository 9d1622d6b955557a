"""SQLite reads a double-quoted word that names no column as a string, wherever it stands.

That is what `WHERE name = "Smith"` means, but `SELECT "nope"` means a column. In backticks a word
can only be a name, so the checker prepares the query with those where no value is likely.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gadserve.text.sql import scan

_COMPARISONS = {"=", "==", "!=", "<>", "<", "<=", ">", ">="}
_BEFORE_VALUE = {
    *_COMPARISONS,
    *("like", "glob", "regexp", "match", "escape", "is", "between", "then", "else", "||"),
}
_AFTER_VALUE = {"||", "then"}
_VALUE_LISTS = {"in", "values"}
# The functions whose first argument is usually a string.
_TAKE_TEXT = {"strftime", "printf", "format", "date", "time", "datetime", "julianday", "unixepoch"}
_NO_CALL = {
    "select",
    "from",
    "join",
    "where",
    "on",
    "and",
    "or",
    "not",
    "as",
    "by",
    "over",
    "using",
}
_AHEAD = 4  # The most lexemes after a word that bear on it.


class Strict(NamedTuple):
    text: str
    # For each word taken as a name, by its start: how much of the text shows that it is no value.
    shown_by: dict[int, int]


def with_strict_names(text: str, columns: Collection[str]) -> Strict:
    """`columns` is in lower case."""
    found = scan(text, "sqlite")
    words = ["", *(each.folded for each in found), *[""] * _AHEAD]
    pieces, shown_by, copied = [], {}, 0
    for index in _quoted_names(words, columns):
        word = found[index - 1]
        name = word.text[1:-1].replace('""', '"').replace("`", "``")
        pieces += [text[copied : word.start], f"`{name}`"]
        copied = word.end
        last_read = found[index - 1 : index + _AHEAD][-1]
        shown_by[word.start] = min(last_read.end + 1, len(text))
    return Strict("".join(pieces) + text[copied:], shown_by)


def _quoted_names(words: list[str], columns: Collection[str]) -> Iterator[int]:
    openers = [""]  # For each open bracket: the word before it, until it proves to be a subquery.
    closed = ""  # That of the bracket that closed last.
    ranging = False  # A BETWEEN waits for its AND.
    for index, word in enumerate(words[1:-_AHEAD], 1):
        before, after = words[index - 1], words[index + 1 : index + 1 + _AHEAD]
        upper_bound = ranging and before == "and"
        ranging = word == "between" or (ranging and before != "and")
        if word == "(":
            next_row = before == "," and closed == "values"
            openers.append(closed if next_row else before)
        elif word == ")" and len(openers) > 1:
            closed = openers.pop()
        elif word in ("select", "by"):
            openers[-1] = ""
        elif len(word) > 1 and word[0] == word[-1] == '"':
            lead = "is" if before == "not" and words[index - 2] == "is" else before
            value = (
                upper_bound or _is_operand(lead, after, columns) or _is_listed(lead, openers[-1])
            )
            if not value:
                yield index


def _is_operand(before: str, after: list[str], columns: Collection[str]) -> bool:
    if before in _BEFORE_VALUE or after[0] in _AFTER_VALUE:
        return True
    # A value may come first, as in `"Smith" = name`, `"Smith" = s.name` or `"Smith" IN (SELECT`.
    if after[0] in (*_COMPARISONS, "like", "glob"):
        return after[1].strip('"`[]') in columns or after[2] in (".", "(")
    return after[:3] == ["in", "(", "select"] or after == ["not", "in", "(", "select"]


def _is_listed(before: str, opener: str) -> bool:
    if before not in ("(", ",") or opener in _NO_CALL:
        return False
    later_argument = before == "," and opener.isidentifier()
    return later_argument or opener in _VALUE_LISTS or opener in _TAKE_TEXT
