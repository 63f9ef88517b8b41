"""A view's query, bound to the schemas of its tables."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import pyarrow as pa

from sverify_cli.errors import SqlError
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Stream
from sverify_cli.sql.delta import OTHER_ROWS, FlatQuery, Obstacle
from sverify_cli.sql.ordering import MACROS, WHOLE_ROW, Ordered, with_exact_sums
from sverify_cli.sql.session import Session, obstacles, storable
from sverify_cli.sql.statement import Statement, ordered_columns, require_repeatable
from sverify_cli.sql.totals import Totals
from sverify_cli.sql.tree import (
    Node,
    as_sql,
    column_name,
    deep_trees,
    everything_in,
    expression,
    integer,
    named_table,
    nodes,
    of_class,
    parse,
    rewritten,
    unnamed,
)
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


def is_sorted_or_limited(query: Node) -> bool:
    return any(each["type"] != "DISTINCT_MODIFIER" for each in query["modifiers"])


class FinalOrder:
    """A final ORDER BY and LIMIT, which are run again on the view's own rows and their change.

    Raises `Obstacle` unless the view's own columns tell the order of its rows.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, tree = plan, plan.flat.tree
        distinct = [each for each in tree["modifiers"] if each["type"] == "DISTINCT_MODIFIER"]
        order, *limits = tree["modifiers"][len(distinct) :]
        if plan.flat.follows_arrival or order["type"] != "ORDER_MODIFIER":
            raise Obstacle("its query leaves an order open, or has a collation")
        self._count = integer(limits[0].get("limit")) if limits else None
        if limits and (not self._count or limits[0]["offset"] or limits[0].get("limit_type") != "ROW_COUNT"):
            raise Obstacle("its LIMIT has an OFFSET, or is not a plain number")
        if any(name in str(kind) for kind in plan.flat.bound(tree).types for name in ("ENUM", "UUID", "INTERVAL")):
            raise Obstacle("it is sorted, and has a type that is stored as another")
        is_order_needed = any(each["distinct_on_targets"] for each in distinct)
        self.unsorted = tree | {"modifiers": [*distinct, order] if is_order_needed else distinct}
        terms = [term | {"expression": _as_output(term["expression"], tree)} for term in order["orders"]]
        modifiers = [order | {"orders": terms}, *limits]
        self._sorting = everything_in(named_table(_UNSORTED)) | {"modifiers": modifiers}

    def after(self, before: Bag, change: Change) -> Stream:
        """`change` is that of `unsorted`. Every row that a LIMIT cut off comes after the last of `before`."""
        self._plan.close()  # A session that was enough for the change may not be for the view.
        if len(before) != self._count:
            if before.lacking(change.deletes.loaded()):
                raise Obstacle(OTHER_ROWS)
            return self._sorted(change.applied_to(before))
        first = self._sorted(before).loaded()
        candidates = MemoryBag.concat([Change.between(first, change.deletes).deletes.loaded(), change.inserts.loaded()])
        rows, last = self._sorted(candidates).loaded(), MemoryBag(first.table().slice(len(first) - 1))
        if Change.between(rows, self._sorted(MemoryBag.concat([candidates, last])).loaded()):
            raise Obstacle("a row has left its LIMIT, and the next one is not known")
        return Stream(rows.schema, rows.batches())

    def _sorted(self, rows: Bag) -> Stream:
        return self._plan.results(self._sorting, {_UNSORTED: rows})


def _as_output(term: Node, query: Node) -> Node:
    """A term of ORDER BY, as it is written for the stored rows."""
    items = query.get("select_list", [expression("*")])
    if integer(term) or (term["class"] == "STAR" and not any(term.get(key) for key in ("expr", "exclude_list"))):
        return term
    if items == [expression("*")] and (term == expression(WHOLE_ROW) or column_name(term)):
        return term
    if not of_class("STAR", items, into_queries=False):
        name = (column_name(term) or "").lower()
        by_alias = [number for number, item in enumerate(items, 1) if name and item["alias"].lower() == name]
        if numbers := by_alias or [number for number, item in enumerate(items, 1) if unnamed(item) == term]:
            return expression(str(numbers[-1]))
    raise Obstacle("it is sorted by something that is not one of its columns")
