"""One query that reads only tables, and the names of those.

The session stops any access to a file or a setting by itself. What is refused here would be stopped too late, or with a
message that names no cure.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import duckdb

from sverify_cli.errors import NotFound, suggestion
from sverify_cli.sql.errors import SqlError, deep_trees
from sverify_cli.sql.session import Session
from sverify_cli.sql.tree import function_name, nodes, of_class, parse, stored_tables, table_name
from sverify_cli.words import unquoted_name

_TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest"}
_REACHING_OUT = {
    *("current_setting", "getvariable", "json_serialize_plan", "setseed", "sleep_ms", "write_log"),
    *("get_block_size", "pg_get_constraintdef", "pg_get_viewdef", "pg_sleep"),  # Macros that do the same.
}


class Statement:
    def __init__(self, sql: str, label: str, database: duckdb.DuckDBPyConnection | None = None) -> None:
        """`label` starts every message about it. A database that is open anyway saves starting one."""
        self.sql, self.label = sql, label
        with deep_trees(label):
            self.tree = parse(sql, database)
            """None for a PIVOT that finds its columns in the rows, which DuckDB runs as several statements."""
            self.table_names = list(map(table_name, stored_tables(self.tree))) if self.tree else self._pivot_words()
            """As typed. Without a tree, every word may be one."""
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

    def require_parameters(self, given: Mapping[str, object]) -> None:
        uses = of_class("PARAMETER", self.tree)
        wanted, names = {use["identifier"].lower() for use in uses}, set(map(str.lower, given))
        if missing := sorted(wanted - names):
            raise SqlError(f"{self.label} has ${missing[0]}.", hint=f"Give its value with --param {missing[0]}=VALUE.")
        if self.tree is not None and (unused := sorted(names - wanted)):
            raise SqlError(
                f"{self.label} has no ${unused[0]}.", hint="Use it there, outside quotes, or leave out its --param."
            )
        cast = {id(node["child"]) for node in of_class("CAST", self.tree)}
        bare = {use["identifier"].lower() for use in uses if id(use) not in cast}
        for name, value in given.items():
            if name.lower() in bare and isinstance(value, str) and (kind := _roundable_as(value.strip())):
                raise SqlError(
                    f"{self.label}: DuckDB would round ${name} to fit the column beside it.",
                    hint=f"Write ${name}::{kind}, or ${name}::VARCHAR if it is text.",
                )

    def _pivot_words(self) -> list[str]:
        """The name or the first sign of each of DuckDB's tokens. Any other text without a tree is refused."""
        content = self.sql.encode()
        spans = pairwise([*duckdb.tokenize(self.sql), (len(content), None)])
        tokens = (content[start:end].decode() for (start, kind), (end, _) in spans if kind != duckdb.token_type.comment)
        words = [unquoted_name(word[0]) for token in tokens if (word := re.match(r'"(?:[^"]|"")*"|\w+|.', token))]
        with Session(self.label, is_small=True) as session, session.errors():
            kinds = [statement.type.name for statement in session.connection.extract_statements(self.sql)]
            if kinds != ["MULTI"] or words[0].lower() not in ("pivot", "pivot_wider", "select", "from", "with", "("):
                raise SqlError("SQL here only reads.", hint="Give exactly one SELECT query.", label=self.label)
            listing = (
                "SELECT function_name FROM duckdb_functions() GROUP BY 1 HAVING bool_and(function_type ^@ 'table')"
            )
            makes_table = {name for (name,) in session.connection.execute(listing).fetchall()}
        for word, after in pairwise(map(str.lower, words)):
            if after == "(":
                require_inside(word, self.label, makes_table=word in makes_table)
        return words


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


def find_table(typed: str, tables: Iterable[str]) -> str | None:
    """SQL names a table in any letter case. Of two that differ only in that, the later hides the earlier."""
    return {table.lower(): table for table in tables}.get(typed.lower())


def require_table(typed: str, tables: Sequence[str], label: str, advice: str) -> str:
    if (name := find_table(typed, tables)) is None:
        hint = f"{suggestion(typed, tables).strip() or advice} A name with '-' or '@' needs double quotes."
        raise NotFound(f"{label}: no table {typed!r}.", "no-table", hint=hint)
    return name
