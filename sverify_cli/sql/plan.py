"""A view's query, bound to the schemas of its tables."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import pyarrow as pa

from sverify_cli.errors import SqlError
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.sql.delta import FlatQuery, Obstacle
from sverify_cli.sql.ordering import MACROS, Ordered, with_exact_sums
from sverify_cli.sql.session import Session, obstacles, storable
from sverify_cli.sql.statement import Statement, ordered_columns, require_repeatable
from sverify_cli.sql.totals import Totals
from sverify_cli.sql.tree import Node, as_sql, deep_trees, nodes, parse, rewritten
from sverify_cli.words import literal, quoted

_UNSORTED = "unsorted$rows"
_THREADS: int | None = None  # As many as DuckDB finds cores.


class Plan:
    """Equal input rows give equal results, in whatever order they arrive. Close it to free its temporary files."""

    @deep_trees()
    def __init__(self, statement: Statement, schemas: Mapping[str, pa.Schema]) -> None:
        self._sql, self.schemas = statement.sql, schemas
        if (tree := statement.tree) is None:
            raise SqlError("a view's columns cannot depend on its rows.", hint="Write the PIVOT as ON g IN ('a', 'b').")
        self._session: Session | None = None
        self._planning = self._new_session(is_small=True)
        self._planning.show({name: MemoryBag.empty(schema) for name, schema in schemas.items()})
        columns = {name.lower() for schema in schemas.values() for name in schema.names}
        # `localtime` may be a column and no clock. With several SELECTs, we cannot tell in which it is one.
        is_simple = sum(node.get("type") == "SELECT_NODE" for node in nodes(tree)) == 1
        require_repeatable(tree, columns if is_simple else ())
        self.schema = storable(self._planning.run(self._sql, limit=0).layout)
        self._ordered = self._faithful_rewrite(tree, columns)
        self.ordered_columns = ordered_columns(tree)

    def _faithful_rewrite(self, tree: Node, columns: set[str]) -> Ordered | None:
        """None unless DuckDB writes the tree back as the same query, and the rewrite keeps its types."""
        for break_ties in (False,) if any(map(obstacles, self.schemas.values())) else (True, False):
            with suppress(SqlError):
                if rewritten(parse(as_sql(tree)), _unwrapped) != rewritten(tree, _unwrapped):
                    return None
                candidate = Ordered(tree, columns, break_ties=break_ties)
                if self._planning.bound(_runnable(candidate.query)).types == self._planning.bound(self._sql).types:
                    return candidate
        return None

    @cached_property
    def flat(self) -> FlatQuery:
        """Raises `Obstacle` for a query that no change can be followed through."""
        if self._ordered is None:
            raise Obstacle("its query cannot be rewritten")
        return FlatQuery(self._ordered, self.schemas, self._planning)

    @cached_property
    def totals(self) -> Totals | None:
        """None unless the query can be answered from running totals."""
        with suppress(Obstacle, SqlError):
            return Totals(self.flat)
        return None

    def run(self, tables: Mapping[str, Bag]) -> Stream:
        query = self._ordered.query if self._ordered else None
        return self.results(query, {name: tables[name] for name in self.schemas})

    def results(self, rewrite: Node | None, tables: Mapping[str, Bag] = {}) -> Stream:
        """Run the query, or a rewrite of it that gives the same columns."""
        rows = self.session(tables).run(_runnable(rewrite) if rewrite else self._sql)
        if rows.layout.types != self.schema.types:
            raise SqlError("a rewrite of the query gives other types.")
        return Stream(self.schema, (pa.record_batch(batch.columns, schema=self.schema) for batch in rows.batches))

    def fill(self, table: str, query: Node, tables: Mapping[str, Bag] = {}) -> int:
        """Keep the rows of a query in a table, which can spill to disk. Gives their number."""
        with (session := self.session(tables)).errors():
            filling = session.connection.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {_runnable(query)}")
            return int(filling.fetchall()[0][0])

    def session(self, tables: Mapping[str, Bag] = {}, *, is_small: bool = False) -> Session:
        """Where the query runs, with these tables beside the earlier ones. Until `close`, it stays small or large."""
        follows_arrival = self._ordered is None or self._ordered.follows_arrival
        if self._session is None:
            self._session = self._new_session(threads=1 if follows_arrival else _THREADS, is_small=is_small)
        show = _show_sorted if follows_arrival else Session.show
        show(self._session, tables)
        return self._session

    def _new_session(self, *, threads: int | None = None, is_small: bool) -> Session:
        session = Session(threads=threads, is_small=is_small)
        session.connection.execute(MACROS)
        return session

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session = None


def _show_sorted(session: Session, tables: Mapping[str, Bag]) -> None:
    """As `show`, but the rows come sorted by all their columns, so the order that they were stored in is lost."""
    for name, rows in tables.items():
        session.show({_UNSORTED: rows})
        unreadable, kinds = obstacles(rows.schema), session.bound(f"FROM {_UNSORTED}").types
        kept, shown, copy = ["NULL"], [], quoted(f"{name}$sorted")  # A table needs a column, even if none is readable.
        for number, (column, kind) in enumerate(zip(rows.schema.names, kinds, strict=True), 1):
            if column in unreadable:  # It is refused only if the query reads it.
                refusal = literal(f"DuckDB cannot read {name}: {unreadable[column]}.")
                shown.append(f"error({refusal})::{kind} AS {quoted(column)}")
            else:
                kept.append(f"#{number} AS c{number}")
                shown.append(f"c{number} AS {quoted(column)}")
        with session.errors():
            session.connection.execute(f"""
                CREATE OR REPLACE TEMP TABLE {copy} AS SELECT {", ".join(kept)} FROM {_UNSORTED} ORDER BY ALL;
                CREATE OR REPLACE TEMP VIEW {quoted(name)} AS SELECT {", ".join(shown)} FROM {copy}""")


def _runnable(query: Node) -> str:
    return as_sql(with_exact_sums(query))


def _unwrapped(table: Node) -> Node | None:
    """DuckDB writes a list of VALUES inside one more `SELECT * FROM` each time."""
    if table.get("type") != "SUBQUERY" or table.get("alias") != "valueslist":
        return None
    inner = rewritten(table["subquery"]["node"].get("from_table", {}), _unwrapped)
    return dict(inner) if inner.get("type") == "EXPRESSION_LIST" else None
