"""PostgreSQL's own parser, by way of pglast, and the test for one read-only statement."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pglast import parser

Node = dict[str, Any]

_STATEMENT_TOKENS = 20_000  # The parser's output is built by recursion in C, one level a token.
_WRITES = {"InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt", "intoClause", "lockingClause"}
_SIDE_EFFECTS = re.compile(
    r"nextval|setval|set_config|lo(_\w+|read|write)|dblink\w*|(query|cursor)_to_xml\w*|ts_stat"
    r"|ts_rewrite|pg_(read_|ls_|stat_file|stat_reset|file_|sleep|terminate_|cancel_|reload_"
    r"|rotate_|notify|advisory_|try_advisory_|create_|drop_|copy_|switch_|promote|logical_"
    r"|replication_|backup_|wal_replay_|import_|log_)\w*"
)


class Rejected(Exception):
    def __init__(self, message: str, start: int = 0) -> None:
        super().__init__(message)
        self.start = start


def parse(text: str) -> list[Node]:
    """Return the statements. In them `location` counts UTF-8 bytes."""
    try:
        if len(text) > _STATEMENT_TOKENS and _longest_statement(text) > _STATEMENT_TOKENS:
            raise Rejected(f"a statement has more than {_STATEMENT_TOKENS:,} tokens")
        return [each["stmt"] for each in json.loads(parser.parse_sql_json(text))["stmts"]]
    except parser.ParseError as error:
        message, start = (*error.args, None)[:2]
        raise Rejected(str(message), min(start or 0, len(text))) from None
    except RecursionError:
        raise Rejected("the statement is nested too deeply") from None


def parse_query(text: str) -> Node:
    """Return the one SELECT that the text must be."""
    statements = parse(text)
    if len(statements) != 1 or "SelectStmt" not in statements[0]:
        raise Rejected("the text must be exactly one query")
    scalars = {*_functions_in_from(statements[0])}
    for kind, node in _walk(statements[0]):
        if kind in _WRITES:
            raise Rejected("the query must not write or lock")
        if kind == "ParamRef":
            raise Rejected("parameters are not allowed: write the values", offset(text, node))
        for name in filter(_SIDE_EFFECTS.fullmatch, _may_call(kind, node, scalars)):
            raise Rejected(f"the function {name} is not read-only", offset(text, node))
    query: Node = statements[0]["SelectStmt"]
    return query


def words(nodes: list[Node]) -> list[str]:
    return [node["String"]["sval"] if "String" in node else "*" for node in nodes]


def offset(text: str, node: Node) -> int:
    return len(text.encode()[: max(0, node.get("location", 0))].decode(errors="ignore"))


def _may_call(kind: str, node: Any, scalars: set[str]) -> list[str]:
    """Return the functions that a node may call. PostgreSQL reads `(x).f` and `x.f` as `f(x)`."""
    if kind == "FuncCall":
        return words(node["funcname"])[-1:]
    if kind == "A_Indirection":
        return words(node["indirection"])
    if kind == "ColumnRef" and (names := words(node["fields"]))[0] in scalars:
        return names[1:]
    return []


def _functions_in_from(statement: Node) -> Iterator[str]:
    """Yield the names that may stand for a scalar. Any other in a FROM stands for a row."""
    for kind, node in _walk(statement):
        if kind == "RangeFunction" and "alias" in node:
            yield node["alias"]["aliasname"]
        elif kind == "RangeFunction":
            calls = (call for key, call in _walk(node) if key == "FuncCall")
            yield from (words(call["funcname"])[-1] for call in calls)


def _longest_statement(text: str) -> int:
    longest = count = 0
    for token in parser.scan(text):
        count = 0 if token.name == "ASCII_59" else count + 1
        longest = max(longest, count)
    return longest


def _walk(tree: Node) -> Iterator[tuple[str, Any]]:
    waiting: list[Any] = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield from node.items()
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
