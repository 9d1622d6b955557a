"""Python: CPython's compiler for syntax and pyflakes for names. Nothing is ever run."""

import ast
import asyncio
import codeop
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pyflakes import checker, messages

from gadserve.languages import notation
from gadserve.languages.base import PYTHON_CHARACTERS, unreadable
from gadserve.violations import Violation

_FILE = "<generated>"
_UNFINISHED: int = codeop.PyCF_ALLOW_INCOMPLETE_INPUT | codeop.PyCF_DONT_IMPLY_DEDENT  # type: ignore[attr-defined]
_MAKE_NAMES = {"globals", "locals", "vars", "exec", "global_enum", "_convert_"}
_RUN_AT_ONCE = (ast.Expr, ast.Assign, ast.AugAssign, ast.Assert)
_HEADERS = ("def ", "async def ", "class ")
_RUN_LATER = (ast.Lambda, ast.GeneratorExp)

warnings.filterwarnings("ignore", module=_FILE)  # Such as invalid escapes: not the operator's.


class Python:
    def __init__(self) -> None:
        self.ebnf = self.relaxed_ebnf = notation.write(notation.read("python", any_case=False))
        self.ddl: str | None = None

    async def check(self, text: str, *, final: bool) -> Violation | None:
        return unreadable(text, PYTHON_CHARACTERS) or await asyncio.to_thread(_check, text, final)

    def suspect_name(self, text: str) -> int | None:
        return None  # The mask knows no names, so none leads it astray.

    def is_plausible_repair(self, repair: str, meant: str, prompt: str, *, final: bool) -> bool:
        return True  # A program fails at its first bad line, which says too little of the rest.


def _check(text: str, final: bool) -> Violation | None:
    if not final:
        text = text[: text.rfind("\n") + 1]
    try:
        violation = _first_violation(text, final)
        if violation is None:
            return None
        # A parser may blame a line that only later lines made wrong.
        end = text.find("\n", violation.start) + 1
        if 0 < end < len(text) and _first_violation(text[:end], final=False):
            return replace(violation, end=end)
        return violation
    except (RecursionError, MemoryError):
        return Violation.of_program("The program is nested too deeply.", 0, len(text))


def _first_violation(text: str, final: bool) -> Violation | None:
    if not final and text.endswith(("\\\n", "\\\r\n")):
        return None
    try:
        flags = ast.PyCF_ONLY_AST | (0 if final else _UNFINISHED)
        tree = compile(text, _FILE, "exec", flags, dont_inherit=True)
        # Only the compiler finds the likes of `return` outside a function.
        compile(text, _FILE, "exec", dont_inherit=True)
    except SyntaxError as error:
        if not final and error.msg.startswith(("incomplete input", "no binding for nonlocal")):
            return _header_violation(text)
        line = error.lineno or 1
        return Violation.of_program(f"{error.msg} (line {line})", _offset(text, line, 0), len(text))
    if not (undefined := _undefined(tree, final)):
        return None
    line, column, name = min(undefined)
    start = _offset(text, line, column)
    return Violation.of_program(
        f"undefined name {name!r} (line {line})", start, len(text), start + len(name)
    )


def _header_violation(text: str) -> Violation | None:
    """Judge the names in a last line such as `def f(x: List):` before its body is written."""
    if not text.endswith(":\n") or not text[:-1].rpartition("\n")[2].startswith(_HEADERS):
        return None
    violation = _first_violation(f"{text} pass\n", final=False)
    return replace(violation, end=len(text)) if violation and violation.blamed else None


class _Names(checker.Checker):  # type: ignore[misc]
    """Keeps every name that was undefined when met. pyflakes forgives some of them later."""

    def __init__(self, tree: ast.Module) -> None:
        self.unbound: list[tuple[int, int, str]] = []
        super().__init__(tree, "__init__.py", withDoctest=False)  # There `__path__` is defined.

    def report(self, kind: type, *args: Any, **kwargs: Any) -> None:
        if kind is messages.UndefinedName:
            self.unbound.append((args[0].lineno, args[0].col_offset, args[1]))
        super().report(kind, *args, **kwargs)


def _undefined(tree: ast.Module, final: bool) -> list[tuple[int, int, str]]:
    """Return line, column and name. A later line can define what a function uses."""
    dynamic = min(map(_line_if_dynamic, ast.walk(tree)))
    at_once = {
        (node.lineno, node.col_offset)
        for part in _run_at_once(tree)
        if not any(isinstance(node, _RUN_LATER) for node in ast.walk(part))
        for node in ast.walk(part)
        if isinstance(node, ast.Name) and node.lineno < dynamic
    }
    if not final and not at_once:
        return []
    names = _Names(tree)
    undefined = [found for found in names.unbound if found[:2] in at_once]
    if final and dynamic == float("inf"):
        unbound = (messages.UndefinedName, messages.UndefinedLocal)
        found = (message for message in names.messages if isinstance(message, unbound))
        undefined += [(each.lineno, each.col, each.message_args[0]) for each in found]
    return undefined


def _run_at_once(tree: ast.Module) -> Iterator[ast.AST]:
    """Yield simple top-level statements, and what a top-level definition evaluates."""
    eager = not any(getattr(node, "module", "") == "__future__" for node in tree.body)
    for statement in tree.body:
        if isinstance(statement, _RUN_AT_ONCE):
            yield statement
        elif isinstance(statement, ast.ClassDef):
            yield from statement.bases
        elif eager and isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from filter(None, [statement.args, statement.returns])


def _line_if_dynamic(node: ast.AST) -> float:
    """Return the line of a call that can define names out of any checker's sight."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) if name in _MAKE_NAMES:
            return node.lineno
    return float("inf")


def _offset(text: str, line: int, utf8_column: int) -> int:
    starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text))]
    start = starts[min(line, len(starts)) - 1]
    before = text[start : start + utf8_column].encode()[:utf8_column]
    return start + len(before.decode(errors="ignore"))
