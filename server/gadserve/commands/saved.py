"""The constraints of the file that `gad lint` is given."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gadserve.commands.files import DATA_SUFFIXES, read_text, read_values
from gadserve.commands.wrappers import constraints_of, request_of
from gadserve.request.specs import KINDS

_GRAMMAR_SUFFIXES = (".ebnf", ".gbnf", ".bnf", ".lark")


class Saved(NamedTuple):
    name: str  # Its entry, in a file of several, and its tool.
    structured: dict[str, Any]  # As `structured_outputs`. Empty for a `language`.
    is_tool: bool
    request: dict[str, Any]


def read_saved(file: Path) -> list[Saved]:
    entries, found = _entries(file), list[Saved]()
    for number, entry in enumerate(entries, 1):
        try:
            found += _saved(request_of(entry), f"{number}:" if len(entries) > 1 else "")
        except ValueError as fault:
            place = f"Entry {number} of {file}" if len(entries) > 1 else file
            raise ValueError(f"{place} is not understood: {fault}.") from None
    if not found:
        raise ValueError(f"{file} has no schema or grammar.")
    return found


def _entries(file: Path) -> list[Any]:
    suffix, text = file.suffix.lower(), read_text(file)
    if suffix in _GRAMMAR_SUFFIXES or (suffix not in DATA_SUFFIXES and "::=" in text):
        return [{"structured_outputs": {"grammar": text}}]
    lists = (value if isinstance(value, list) else [value] for value in read_values(file))
    return [entry for entries in lists for entry in entries]


def _saved(request: dict[str, Any], entry: str) -> Iterator[Saved]:
    constraints = list(constraints_of(request))
    given = request.get("structured_outputs") or {}
    switches = {name: value for name, value in given.items() if name not in KINDS}
    for each in constraints:
        yield Saved(entry + each.tool, switches | {each.kind: each.text}, bool(each.tool), request)
    if request.get("language") is not None:
        yield Saved(entry, {}, False, request)
