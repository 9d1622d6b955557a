"""The tables and columns that PostgreSQL DDL defines. The DDL is read, never run."""

from typing import Any

from gadserve.languages.postgresql.names import UNKNOWN, Columns, Resolver
from gadserve.languages.postgresql.syntax import Node, Rejected, parse, words
from gadserve.languages.sql.grammar import Names


class Catalogue:
    def __init__(self, ddl: str) -> None:
        self._schemas = {"public"}
        self._tables: dict[str, Columns] = {}
        for statement in parse(ddl):
            self._define(statement)

    def names(self) -> Names:
        return Names(self._schemas, self._tables.keys(), frozenset().union(*self._tables.values()))

    def resolve(self, query: Node, text: str) -> None:
        """Raise Rejected for a table or column that is surely unknown."""
        try:
            Resolver(self._tables, text).select(query, {}, [])
        except RecursionError:
            raise Rejected("the query is nested too deeply") from None

    def _define(self, statement: Node) -> None:
        match statement:
            case {"CreateStmt": table} | {"CreateForeignTableStmt": {"base": table}}:
                parts = [*table.get("tableElts", []), *table.get("inhRelations", [])]
                self._add(table["relation"], UNKNOWN if "ofTypename" in table else self._of(parts))
            case {"ViewStmt": view}:
                self._add(view["view"], self._results(view["query"], view.get("aliases", [])))
            case {"CreateTableAsStmt": {"into": into, "query": query}}:
                self._add(into["rel"], self._results(query, into.get("colNames", [])))
            case {"AlterTableStmt": {"relation": table, "cmds": commands}}:
                if table["relname"] in self._tables:
                    self._add(table, self._of([c["AlterTableCmd"].get("def") for c in commands]))
            case {"RenameStmt": {"renameType": "OBJECT_COLUMN", "relation": table, "newname": new}}:
                self._add(table, frozenset({new}))
            case {"RenameStmt": {"renameType": "OBJECT_TABLE", "relation": table, "newname": new}}:
                self._tables[new] = self._tables.pop(table["relname"], UNKNOWN)

    def _add(self, table: Node, columns: Columns) -> None:
        self._schemas.add(table.get("schemaname", "public"))
        self._tables[table["relname"]] = columns | self._tables.get(table["relname"], frozenset())

    def _of(self, parts: list[Any]) -> Columns:
        columns: set[str] = set()
        for part in parts:
            match part:
                case {"ColumnDef": {"colname": name}}:
                    columns.add(name)
                case {"RangeVar": parent} | {"TableLikeClause": {"relation": parent}}:
                    columns |= self._tables.get(parent["relname"], UNKNOWN)
        return frozenset(columns)

    def _results(self, query: Node, aliases: list[Node]) -> Columns:
        try:
            columns = Resolver(self._tables, "").select(query["SelectStmt"], {}, [])
        except (Rejected, KeyError, RecursionError):  # It may read what the DDL leaves out.
            return UNKNOWN
        return columns.union(words(aliases))
