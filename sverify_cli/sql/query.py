"""A view's query."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import cached_property

import pyarrow as pa

from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.sql import types
from sverify_cli.sql.errors import SqlError, deep_trees, volatile
from sverify_cli.sql.flat import FlatQuery, Obstacle
from sverify_cli.sql.functions import CLOCKS, is_repeatable
from sverify_cli.sql.names import FindTable
from sverify_cli.sql.ordering import Ordered, ordered
from sverify_cli.sql.session import Session
from sverify_cli.sql.statement import Statement
from sverify_cli.sql.text_order import ordered_columns
from sverify_cli.sql.totals import Totals
from sverify_cli.sql.tree import (
    Node,
    as_sql,
    column_name,
    function_name,
    nodes,
    parse,
    stored_tables,
)

_THREADS: int | None = None  # As many as DuckDB finds cores.


class Query:
    """One parsed query whose rows follow from those of its tables alone. `label` starts every message about it."""

    def __init__(self, sql: str, label: str, find_table: FindTable) -> None:
        statement = Statement(sql, label)
        if statement.tree is None:
            raise SqlError(
                "a view's columns cannot depend on its rows.",
                hint="List the PIVOT's values: ON g IN ('a', 'b').",
                label=label,
            )
        self.sql, self.label, self.tree = sql, label, statement.tree
        self.occurrences = [name for _, name in statement.tables(find_table)]
        """The table of each place where the query reads one."""
        stored = set(map(id, stored_tables(self.tree)))
        for node in nodes(self.tree):
            if function_name(node) and not is_repeatable(node):
                raise volatile(label, function_name(node))
            if node.get("sample") and node["sample"]["seed"] < 0:
                raise volatile(label, "a sample without a seed")
            if node.get("ref_type") == "POSITIONAL" and any(id(node[side]) in stored for side in ("left", "right")):
                raise UsageError(
                    f"{label}: POSITIONAL JOIN pairs rows by their order, and a table's rows have none.",
                    "volatile-query",
                    hint="Join on a key, or join subqueries that each have an ORDER BY.",
                )

    def plan(self, schemas: Mapping[str, pa.Schema]) -> "Plan":
        columns = _column_names(schemas)
        for node in nodes(self.tree):
            if (name := (column_name(node) or "").lower()) in CLOCKS and not self._is_column(name, columns):
                raise volatile(self.label, name)
        with deep_trees(self.label):
            return Plan(self, schemas)

    def _is_column(self, name: str, columns: set[str]) -> bool:
        """A column hides a clock of its name, but only a query of one table surely has it in reach."""
        return name in columns and sum(node.get("type") == "SELECT_NODE" for node in nodes(self.tree)) == 1


class Plan(ExitStack):
    """A query bound to its tables' schemas, to run on any rows put in their place. Close it to free temporary files."""

    def __init__(self, query: Query, schemas: Mapping[str, pa.Schema]) -> None:
        super().__init__()
        self._label, self.occurrences = query.label, query.occurrences
        self._original, self._schemas = query.tree, schemas
        self.ordered_columns = ordered_columns(query.tree)
        self._session: Session | None = None
        with Session(self._label, is_small=True) as session:
            session.show({name: MemoryBag.empty(schema) for name, schema in schemas.items()})
            self.schema = types.storable(session.schema_of(query.sql), self._label)
            self._ordered = next(self._faithful_rewrites(session, schemas), None)
        self._sql = (
            query.sql if self._ordered is None or self._ordered.query == query.tree else as_sql(self._ordered.query)
        )

    def _faithful_rewrites(self, session: Session, schemas: Mapping[str, pa.Schema]) -> Iterator[Ordered]:
        """Best first. A tree is changed only if DuckDB reads its own text of it back as the same tree."""
        if _unwrapped(parse(as_sql(self._original))) != _unwrapped(self._original):
            return
        may_read_all = not any(map(types.obstacles, schemas.values()))
        for break_ties in (True, False) if may_read_all else (False,):
            candidate = ordered(self._original, _column_names(schemas), break_ties=break_ties)
            with suppress(SqlError):
                if session.schema_of(as_sql(candidate.query)).types == self.schema.types:
                    yield candidate

    @cached_property
    def flat(self) -> FlatQuery:
        """Raises `Obstacle` for a query that no change can be followed through."""
        if self._ordered is None:
            raise Obstacle("its query cannot be rewritten")
        return FlatQuery(self._ordered, self._schemas)

    @cached_property
    def totals(self) -> Totals | None:
        """None unless the query can be answered from running totals."""
        with suppress(Obstacle, SqlError):
            return Totals(self.flat)
        return None

    def run(self, tables: Mapping[str, Bag]) -> Iterator[pa.RecordBatch]:
        if self.totals is None:
            return self.results(self._sql, tables)
        return self.results(as_sql(self.totals.plain), {tag: tables[name] for tag, name in self.flat.tables.items()})

    def results(self, sql: str, tables: Mapping[str, Bag]) -> Iterator[pa.RecordBatch]:
        """Run a rewrite of the query, which gives the same columns."""
        rows = self.session(tables).run(sql)
        if rows.layout.types != self.schema.types:
            raise SqlError("a rewrite of the query gives other types.", label=self._label)
        for batch in rows.batches:
            yield pa.RecordBatch.from_arrays(batch.columns, schema=self.schema)

    def session(self, tables: Mapping[str, Bag]) -> Session:
        """Where the query runs, with these tables beside those that it was shown before."""
        follows_arrival = self._ordered is None or self._ordered.follows_arrival
        if self._session is None:
            self._session = self.enter_context(Session(self._label, threads=1 if follows_arrival else _THREADS))
            self.callback(setattr, self, "_session", None)
        (self._session.show_sorted if follows_arrival else self._session.show)(tables)
        return self._session


def _column_names(schemas: Mapping[str, pa.Schema]) -> set[str]:
    return {name.lower() for schema in schemas.values() for name in schema.names}


def _unwrapped(query: Node | None) -> Node | None:
    """DuckDB writes a list of VALUES inside one more `SELECT * FROM` each time."""
    query = deepcopy(query)
    for node in reversed(list(nodes(query))):
        inner = (node.get("from_table") or {}).get("subquery", {}).get("node", {})
        if inner.get("from_table", {}).get("type") == "EXPRESSION_LIST" and node["from_table"]["alias"] == "valueslist":
            node["from_table"] = inner["from_table"]
    return query
