"""What the bare text of a query tells about its names. No parser reads an unfinished query."""

import re
from collections.abc import Callable, Collection

from gadserve.languages.base import Fault

_OPAQUE = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.)*'? | '[^']*'? | "[^"]*"? | `[^`]*`? | \[[^\]]*\]?
    | (?<![\w$])\$(\w*)\$.*?(?:\$\1\$|\Z) | --[^\n]* | /\*.*?(?:\*/|\Z)""",
    re.DOTALL | re.VERBOSE,
)
_SQLITE_LEXEME = re.compile(
    r"""(?:"[^"]*")+ | '[^']*'? | `[^`]*`? | \[[^\]]*\]? | --[^\n]* | /\*.*?(?:\*/|\Z)
    | [\w$]+ | [<>=!]+ | \|\| | \S""",
    re.DOTALL | re.VERBOSE,
)
_NAME = re.compile(r"[\w$.']+")
# The opening of a derived table is one lexeme. So is a clause's word where it starts no clause.
_LEXEME = re.compile(
    rf"(?:from|join)\s*\((?=\s*select\b)|(?:as|within)\s+\w+|distinct\s+from\b|{_NAME.pattern}|\S",
    re.IGNORECASE,
)
_AFTER_FROM = {"where", "group", "having", "order", "limit", "union", "intersect", "except", ";"}
_WITH = re.compile(r"\bwith\b", re.IGNORECASE)
_DERIVED = re.compile(r"\bwith\b|\bfrom\s*\(", re.IGNORECASE)
_ALIAS = re.compile(r"\bas\s+(\w+)", re.IGNORECASE)
# A word that is a whole result or argument.
_ITEM = re.compile(
    r"(?:\bselect\b|\bdistinct\b|[,(.])\s*([a-z_]\w*)\b(?=\s*(?:[,)]|from\b|as\b))", re.IGNORECASE
)
_CONSTANTS = {"null", "true", "false", "current_date", "current_time", "current_timestamp"}


def stray_name(text: str, known: Collection[str]) -> int | None:
    """Return the end of the first result that no table has. `known` is in lower case.

    The mask lets it through, since a derived table could define it. Mostly none is meant to.
    """
    code = _code(text)
    if _DERIVED.search(code):
        return None
    defined = {alias.lower() for alias in _ALIAS.findall(code)} | _CONSTANTS
    strays = (
        m for m in _ITEM.finditer(code) if (w := m[1].lower()) not in known and w not in defined
    )
    return next((stray.end() for stray in strays), None)


def column_fault(message: str, text: str, first: int, last: int) -> Fault:
    """Place a column that is not in scope. It stands at `first`, at `last`, or between them."""
    code = _code(text)
    name = _NAME.match(code, first)
    return Fault(message, first, _sources_closed(code, last), name.end() if name else None)


def hopeless(judge: Callable[[str], Fault | None], text: str) -> Fault | None:
    """Judge an unfinished query with its brackets closed. Keep a fault that no ending can cure."""
    code = _code(text)
    fault = judge(text + ")" * (code.count("(") - code.count(")")))
    return fault if fault and fault.end < len(text) else None


def _sources_closed(code: str, place: int) -> int:
    """Return where the text has passed `place` and every FROM clause that it could see."""
    if _WITH.search(code):  # A CTE is resolved where it is used.
        return len(code)
    # For each open bracket: whether it holds a SELECT that may yet name a table. A derived table
    # cannot see the SELECT around it, so for a name within, that one is set aside.
    growing, aside = [False], []
    for found in _LEXEME.finditer(code):
        word = found[0].lower()
        if word.endswith("("):
            aside.append(growing[-1])
            growing[-1] &= word == "(" or found.start() > place
            growing.append(False)
        elif word == ")" and aside:
            growing[-2:] = [aside.pop()]
        elif word == "select" or word in _AFTER_FROM:
            growing[-1] = word == "select"
        if found.start() > place and not any(growing):
            # A word is known to end only by the character after it.
            return min(found.end() + word[-1].isalnum(), len(code))
    return len(code)


def lexemes(text: str) -> list[re.Match[str]]:
    """Return the words, signs, strings and quoted names of a SQLite query, but no comments."""
    return [found for found in _SQLITE_LEXEME.finditer(text) if found[0][:2] not in ("--", "/*")]


def _code(text: str) -> str:
    """Blot out strings, quoted names and comments, keeping every offset."""
    return _OPAQUE.sub(lambda found: (" " if found[0][0] in "-/" else "'") * len(found[0]), text)
