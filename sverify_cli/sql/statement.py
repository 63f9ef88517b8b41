"""One query that reads only tables, and the names of those.

The session stops any access to a file or a setting by itself. What is refused here would be stopped too late, or with a
message that names no cure.
"""

import re
from collections.abc import Mapping
from itertools import pairwise

import duckdb

from sverify_cli.sql.errors import SqlError, deep_trees
from sverify_cli.sql.names import FindTable, found_table
from sverify_cli.sql.session import Session
from sverify_cli.sql.tree import function_name, nodes, parse, stored_tables, table_name
from sverify_cli.words import unquoted_name

_TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest"}
_REACHING_OUT = {
    *("current_setting", "getvariable", "json_serialize_plan", "setseed", "sleep_ms", "write_log"),
    *("get_block_size", "pg_get_constraintdef", "pg_get_viewdef", "pg_sleep"),  # Macros that do the same.
}


class Statement:
    """Given the `session` that is to run it, it is parsed there, which spares starting a database for that."""

    def __init__(self, sql: str, label: str, session: Session | None = None) -> None:
        self.sql, self.label = sql, label
        with deep_trees(label):
            self.tree = parse(sql, session.connection if session else None)
            """None for a PIVOT that finds its columns in the rows, which DuckDB runs as several statements."""
            self._tables = [] if self.tree is None else stored_tables(self.tree)
        if self.tree is None:
            self._require_pivot()
        for node in nodes(self.tree):
            if node.get("type") == "TABLE_FUNCTION":
                require_inside(function_name(node["function"]), label, makes_table=True)
            elif node.get("type") == "SHOW_REF" and not node.get("query"):
                raise SqlError(
                    "SHOW is not available.",
                    hint="`sverify-cli source list` shows the tables, and `DESCRIBE orders` one of them.",
                    label=label,
                )
            require_inside(function_name(node), label)

    def tables(self, find_table: FindTable) -> list[tuple[str, str]]:
        """For each occurrence of a table, its name as typed and the table that it stands for."""
        if self.tree is None:
            return [(word, name) for word in self._words() if (name := find_table(word))]
        return [(typed, found_table(typed, find_table, self.label)) for typed in map(table_name, self._tables)]

    def require_parameters(self, given: Mapping[str, object]) -> None:
        wanted = {node["identifier"].lower() for node in nodes(self.tree) if node.get("class") == "PARAMETER"}
        names = {name.lower() for name in given}
        if missing := sorted(wanted - names):
            raise SqlError(f"{self.label} has ${missing[0]}.", hint=f"Give its value with --param {missing[0]}=VALUE.")
        if self.tree is not None and (unused := sorted(names - wanted)):
            raise SqlError(
                f"{self.label} has no ${unused[0]}.", hint="Use it there, outside quotes, or leave out its --param."
            )
        cast = {id(node["child"]) for node in nodes(self.tree) if node.get("class") == "CAST"}
        bare = {
            n["identifier"].lower() for n in nodes(self.tree) if n.get("class") == "PARAMETER" and id(n) not in cast
        }
        for name, value in given.items():
            if name.lower() in bare and isinstance(value, str) and (kind := _roundable_as(value.strip())):
                raise SqlError(
                    f"{self.label}: DuckDB would round ${name} to fit the column beside it.",
                    hint=f"Write ${name}::{kind}, or ${name}::VARCHAR if it is text.",
                )

    def _require_pivot(self) -> None:
        with Session(self.label, is_small=True) as session, session.errors():
            kinds = [statement.type.name for statement in session.connection.extract_statements(self.sql)]
            words = [word.lower() for word in self._words()]
            if kinds != ["MULTI"] or words[0] not in ("pivot", "pivot_wider", "select", "from", "with", "("):
                raise SqlError("SQL here only reads.", hint="Give exactly one SELECT query.", label=self.label)
            listing = (
                "SELECT function_name FROM duckdb_functions() GROUP BY 1 HAVING bool_and(function_type ^@ 'table')"
            )
            makes_table = {name for (name,) in session.connection.execute(listing).fetchall()}
        for word, after in pairwise(words):
            if after == "(":
                require_inside(word, self.label, makes_table=word in makes_table)

    def _words(self) -> list[str]:
        """For a query that has no tree: the name or the first sign of each of DuckDB's tokens."""
        content = self.sql.encode()
        spans = pairwise([*duckdb.tokenize(self.sql), (len(content), None)])
        tokens = (content[start:end].decode() for (start, kind), (end, _) in spans if kind != duckdb.token_type.comment)
        return [unquoted_name(word[0]) for token in tokens if (word := re.match(r'"(?:[^"]|"")*"|\w+|.', token))]


def require_inside(function: str, label: str = "", *, makes_table: bool = False) -> None:
    if function in _REACHING_OUT or (makes_table and function not in _TABLE_FUNCTIONS):
        raise SqlError(
            f"{function} reaches outside the project's tables, which SQL here may not.",
            hint="Load a file as a source, or give it to `query` with --file NAME=PATH.",
            label=label,
        )


def _roundable_as(text: str) -> str | None:
    """The type that holds a fraction or a time of day whole."""
    if number := re.fullmatch(r"[-+]?[\d_]*(?:\.([\d_]*))?([eE][-+]?\d+)?", text):
        places = len((number[1] or "").rstrip("0"))
        return "DOUBLE" if number[2] or places > 18 else f"DECIMAL(38,{places})" if places else None
    if moment := re.fullmatch(r"\d{4}-\d\d?-\d\d?[ T]\d\d?:[\d:.]+(.*)", text):
        return "TIMESTAMPTZ" if moment[1] else "TIMESTAMP"
    return None
