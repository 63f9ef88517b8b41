"""The engines by name. Each is imported only when it is used."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from sverify_cli.sql.query import FindTable, Query

Engine = Literal["duckdb", "datafusion"]


def parse_query(sql: str, label: str, engine: Engine, find_table: "FindTable") -> "Query":
    if engine == "duckdb":
        from sverify_cli.sql.duckdb.query import DuckDbQuery

        return DuckDbQuery(sql, label, find_table)
    from sverify_cli.sql.plain.query import PlainQuery
    from sverify_cli.sql.plain.tokens import NotPlain

    on_engine = partial(_on_datafusion, sql, label, find_table)
    with suppress(NotPlain):
        return PlainQuery(sql, find_table, on_engine)
    return on_engine()


def _on_datafusion(sql: str, label: str, find_table: "FindTable") -> "Query":
    from sverify_cli.sql.datafusion.query import DataFusionQuery

    return DataFusionQuery(sql, label, find_table)
