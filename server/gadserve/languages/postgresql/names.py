"""Resolve a query's names against known tables, with no server. In doubt a name passes."""

from collections.abc import Mapping
from typing import Any

from gadserve.languages.postgresql.syntax import Node, Rejected, offset, words
from gadserve.languages.sql.grammar import ANY_COLUMN

Columns = frozenset[str]
Scope = Mapping[str, Columns]  # By the name or alias of a table.

SYSTEM_COLUMNS = frozenset({"ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"})

UNKNOWN = frozenset({ANY_COLUMN})
_NAMELESS = {"A_Const", "A_Expr", "BoolExpr", "NullTest"}
_SEE_RESULTS = ("sortClause", "groupClause", "distinctClause")
_SEE_SOURCES = ("targetList", "whereClause", "havingClause", "windowClause", "valuesLists")


class Resolver:
    def __init__(self, tables: Scope, text: str) -> None:
        self._tables = tables
        self._text = text

    def select(self, query: Node, ctes: Scope, outer: list[Scope]) -> Columns:
        """Check a query, and return the names of its results."""
        clause = query.get("withClause", {})
        defined = [each["CommonTableExpr"] for each in clause.get("ctes", [])]
        if clause.get("recursive"):
            ctes = {**ctes, **{cte["ctename"]: UNKNOWN for cte in defined}}
        for cte in defined:
            columns = self.select(cte["ctequery"]["SelectStmt"], ctes, outer)
            if not clause.get("recursive"):
                ctes = {**ctes, cte["ctename"]: columns.union(words(cte.get("aliascolnames", [])))}
        sources: dict[str, Columns] = {}
        for source in query.get("fromClause", []):
            self._source(source, sources, ctes, outer)
        self._visit([query.get(key) for key in _SEE_SOURCES], ctes, [sources, *outer])
        if "larg" in query:
            results = self.select(query["larg"], ctes, outer)
            self.select(query["rarg"], ctes, outer)
        else:
            results = _result_names(query, sources)
        self._visit(
            [query.get(key) for key in _SEE_RESULTS], ctes, [{"": results}, sources, *outer]
        )
        return results

    def _source(
        self, source: Node, into: dict[str, Columns], ctes: Scope, outer: list[Scope]
    ) -> None:
        ((kind, node),) = source.items()
        name, columns = f" {len(into)}", UNKNOWN
        if kind == "RangeTableSample":
            return self._source(node["relation"], into, ctes, outer)
        if kind == "RangeVar":
            name = node["relname"]
            if name not in ctes and name not in self._tables:
                raise Rejected(f'relation "{name}" does not exist', offset(self._text, node))
            columns = (
                ctes[name]
                if name in ctes and "schemaname" not in node
                else self._tables.get(name, UNKNOWN)
            )
        elif kind == "JoinExpr":
            self._source(node["larg"], into, ctes, outer)
            self._source(node["rarg"], into, ctes, outer)
            self._visit(node.get("quals"), ctes, [into, *outer])
            columns = frozenset().union(*into.values())
        elif kind == "RangeSubselect":
            visible = [into, *outer] if node.get("lateral") else outer
            columns = self.select(node["subquery"]["SelectStmt"], ctes, visible)
        else:
            self._visit(node, ctes, [into, *outer])
            name = ANY_COLUMN  # A function with no alias goes by its own name.
        alias = node.get("alias") or node.get("join_using_alias", {})
        into[alias.get("aliasname", name)] = columns.union(words(alias.get("colnames", [])))
        return None

    def _visit(self, node: Any, ctes: Scope, scopes: list[Scope]) -> None:
        match node:
            case {"SelectStmt": query}:
                self.select(query, ctes, scopes)
            case {"ColumnRef": column}:
                if not _exists(path := words(column["fields"]), scopes):
                    raise Rejected(
                        f"column {'.'.join(path)} does not exist", offset(self._text, column)
                    )
            case dict() | list():
                for child in node.values() if isinstance(node, dict) else node:
                    self._visit(child, ctes, scopes)


def _exists(path: list[str], scopes: list[Scope]) -> bool:
    *table, column = path[-2:]
    if table:
        named = (scope.get(key) for key in (table[0], ANY_COLUMN) for scope in scopes)
        candidates = [columns for columns in named if columns is not None][:1]
    else:  # The name of a table stands for its whole row.
        candidates = [columns | {name} for scope in scopes for name, columns in scope.items()]
    always = column == "*" or column in SYSTEM_COLUMNS
    return any(always or column in columns or ANY_COLUMN in columns for columns in candidates)


def _result_names(query: Node, sources: Scope) -> Columns:
    names = set(UNKNOWN if "valuesLists" in query else ())
    for target in query.get("targetList", []):
        match target["ResTarget"]:
            case {"name": name}:
                names.add(name)
            case {"val": {"ColumnRef": {"fields": [*_, {"A_Star": _}]}}}:
                names.update(*sources.values())
            case {"val": {"ColumnRef": {"fields": path}} | {"FuncCall": {"funcname": path}}}:
                names.add(words(path)[-1])
            case {"val": value}:
                names.add("?column?" if value.keys() & _NAMELESS else ANY_COLUMN)
    return frozenset(names)
