"""An SQL condition on one row. It may come from anyone, so it must be one expression that reads only that row."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from sverify_cli.errors import SqlError
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.sql.session import Session
from sverify_cli.sql.statement import CLOCKS, aggregates, require_inside, require_repeatable
from sverify_cli.sql.tree import Node, deep_trees, function_name, nodes, of_class, parse
from sverify_cli.sql.types import obstacles
from sverify_cli.words import quoted

_TABLE = "bound$row"
_NOT_ONE_ROW = "it must be about one row, with no subquery, aggregate or window."


class MissingColumn(SqlError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no column {name!r}.")
        self.name = name


@dataclass(frozen=True)
class BoundCondition:
    sql: str
    """In brackets that it cannot leave."""
    tree: Node
    columns: Mapping[str, str]
    """For each name that it reads, the column meant. A name is in lower case as DuckDB sees it: only A to Z change."""


class Binder:
    """Binds expressions to the columns of one table. The work for each follows its own size, not the table's width."""

    def __init__(self, schema: pa.Schema, session: Session) -> None:
        self._schema, self._session = schema, session
        self._exact = set(schema.names)
        self._by_lower_case = {name.lower(): name for name in schema.names}
        self._obstacles = obstacles(schema)
        self._parse = partial(parse, database=session.connection)
        self._bare_select = self._parse("SELECT 1")

    def condition(self, sql: str) -> BoundCondition:
        bracketed = f"({sql}\n)"
        with deep_trees():
            tree = self._one_expression(sql, bracketed)
        columns = self._columns(tree)
        fields = [self._schema.field(name).with_name(typed) for typed, name in columns.items()]
        self._session.show({_TABLE: MemoryBag.empty(pa.schema([*fields, (_TABLE, pa.bool_())]))})
        try:
            # WHERE admits no aggregate and no `unnest`, even inside a macro.
            query = self._session.bound(f"SELECT {bracketed} FROM {quoted(_TABLE)} WHERE {bracketed} IS NULL")
        except SqlError:
            if any(map(aggregates, nodes(tree))):
                raise SqlError(_NOT_ONE_ROW) from None
            raise
        if str(query.types[0]) not in ("BOOLEAN", '"NULL"'):
            raise SqlError("it is not true or false.", hint="Compare it with something.")
        return BoundCondition(bracketed, tree, columns)

    def _one_expression(self, sql: str, bracketed: str) -> Node:
        """Text that closes our bracket cannot be read without it, and a clause or a `;` cannot be read within it."""
        query = self._parse(f"SELECT {sql}")
        if (
            query is None
            or query != self._parse(f"SELECT {bracketed}")
            or query | {"select_list": []} != (self._bare_select or {}) | {"select_list": []}
        ):
            raise SqlError(
                "it is not one SQL condition.",
                hint='Write one such as amount >= 0. A column named like a keyword needs double quotes: "order" > 0.',
            )
        for node in nodes(query["select_list"]):
            if node.get("class") in ("SUBQUERY", "WINDOW"):
                raise SqlError(_NOT_ONE_ROW)
            if node.get("class") in ("STAR", "POSITIONAL_REFERENCE", "PARAMETER"):
                raise SqlError("it must name each column that it reads, and takes no parameter.")
            require_inside(function_name(node))
        return dict(query["select_list"][0])

    def _columns(self, tree: Node) -> dict[str, str]:
        lambdas = [node["lhs"] for node in nodes(tree) if node.get("syntax_type") == "LAMBDA_KEYWORD"]
        may_be_no_column = CLOCKS | {name.lower() for name in _names_in(lambdas)}
        return {
            typed.encode().lower().decode(): self._column(typed)
            for typed in _names_in(tree)
            if typed.lower() in self._by_lower_case or typed.lower() not in may_be_no_column
        }

    def _column(self, typed: str) -> str:
        name = typed if typed in self._exact else self._by_lower_case.get(typed.lower())
        if name is None:
            raise MissingColumn(typed)
        if name in self._obstacles:
            raise SqlError(f"DuckDB cannot read the rows: {self._obstacles[name]}.")
        return name


def require_repeatable_condition(sql: str) -> None:
    """Its other faults are left for `Binder`."""
    require_repeatable(parse(f"SELECT {sql}"), {name for name in CLOCKS if quoted(name) in sql.lower()})


def _names_in(tree: Node | list[Node]) -> list[str]:
    return [node["column_names"][0] for node in of_class("COLUMN_REF", tree)]
