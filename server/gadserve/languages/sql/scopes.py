"""What the lexemes of a query tell about its names, before the query is finished."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise

from gadserve.languages.base import Fault
from gadserve.text.sql import Dialect, Kind, Lexeme, joined_names, scan

_AFTER_FROM = {"where", "group", "having", "order", "limit", "union", "intersect", "except", ";"}
_BEFORE_RESULT = {"select", "distinct", ",", "(", "."}
_AFTER_RESULT = {",", ")", "from", "as"}
_CONSTANTS = {"null", "true", "false", "current_date", "current_time", "current_timestamp"}
_BEFORE_NO_CLAUSE = {"as", "within"}  # As in `AS limit` and `WITHIN GROUP`.


def stray_name(text: str, dialect: Dialect, known: Collection[str]) -> int | None:
    """Return the end of the first result or argument that no table has. `known` is in lower case.

    The mask lets it through, since a derived table could define it. Mostly none is meant to.
    """
    lexemes = scan(text, dialect)
    words = [lexeme.folded for lexeme in lexemes]
    if "with" in words or ("from", "(") in pairwise(words):
        return None
    aliases = {alias for before, alias in pairwise(words) if before == "as"}
    defined = aliases | _CONSTANTS
    for before, lexeme, after in zip(words, lexemes[1:], words[2:], strict=False):
        stands_alone = before in _BEFORE_RESULT and after in _AFTER_RESULT
        is_unknown = lexeme.folded not in known and lexeme.folded not in defined
        if lexeme.kind is Kind.WORD and stands_alone and is_unknown:
            return lexeme.end
    return None


def column_fault(message: str, text: str, dialect: Dialect, first: int, last: int) -> Fault:
    """Place a column that is not in scope. It stands at `first`, at `last`, or between them."""
    lexemes = joined_names(scan(text, dialect))
    name_end = next((each.end for each in lexemes if each.start <= first < each.end), None)
    closed = _tables_all_named(lexemes, last)
    return Fault(message, first, min(closed or len(text), len(text)), name_end)


def hopeless(judge: Callable[[str], Fault | None], text: str, dialect: Dialect) -> Fault | None:
    """Judge an unfinished query with its brackets closed. Keep a fault that no ending can cure."""
    signs = [lexeme.text for lexeme in scan(text, dialect)]
    fault = judge(text + ")" * (signs.count("(") - signs.count(")")))
    return fault if fault and fault.end < len(text) else None


def _tables_all_named(lexemes: list[Lexeme], place: int) -> int | None:
    """Return where the text has passed `place` and every FROM clause that it could see."""
    if any(lexeme.folded == "with" for lexeme in lexemes):  # A CTE is resolved where it is used.
        return None
    # For each open bracket: whether it holds a SELECT that may yet name a table. A derived table
    # cannot see the SELECT around it, so for a name within, that one is set aside.
    growing, set_aside = [False], []
    for lexeme, word, opens_derived_table in _structure(lexemes):
        if word == "(":
            set_aside.append(growing[-1])
            if opens_derived_table and lexeme.start < place:
                growing[-1] = False
            growing.append(False)
        elif word == ")" and set_aside:
            growing[-2:] = [set_aside.pop()]
        elif word == "select" or word in _AFTER_FROM:
            growing[-1] = word == "select"
        if lexeme.start > place and not any(growing):
            # A word is known to end only by the character after it.
            return lexeme.end + lexeme.text[-1].isalnum()
    return None


def _structure(lexemes: list[Lexeme]) -> Iterator[tuple[Lexeme, str, bool]]:
    """Yield each lexeme, its word if that can start a clause, and if it opens a derived table."""
    words = ["", "", *(lexeme.folded for lexeme in lexemes), ""]
    for index, lexeme in enumerate(lexemes):
        earlier, before, word, after = words[index : index + 4]
        names_tables = before == "join" or (before == "from" and earlier != "distinct")
        is_name = before in _BEFORE_NO_CLAUSE and lexeme.kind is Kind.WORD
        yield lexeme, "" if is_name else word, names_tables and (word, after) == ("(", "select")
