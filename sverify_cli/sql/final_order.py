"""A final ORDER BY and LIMIT, which are run again on the view's own rows and their change."""

from collections.abc import Iterator

import pyarrow as pa

from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.sql.flat import OTHER_ROWS, WHOLE_ROW, Obstacle
from sverify_cli.sql.query import Plan
from sverify_cli.sql.tree import (
    Node,
    as_sql,
    column_name,
    everything_in,
    expression,
    integer,
    named_table,
    nodes,
    unnamed,
)

_CANDIDATES = "unsorted$rows"


def is_sorted_or_limited(query: Node) -> bool:
    return any(each["type"] != "DISTINCT_MODIFIER" for each in query["modifiers"])


class FinalOrder:
    """Raises `Obstacle` unless the view's own columns tell the order of its rows."""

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
        self._sql = as_sql(everything_in(named_table(_CANDIDATES)) | {"modifiers": modifiers})

    def after(self, before: Bag, change: Change) -> Iterator[pa.RecordBatch]:
        """`change` is that of `unsorted`. Every row that a LIMIT cut off comes after the last of `before`."""
        if len(before) != self._count:
            if before.lacking(change.deletes.loaded()):
                raise Obstacle(OTHER_ROWS)
            return self._sorted(change.applied_to(before))
        first = self._loaded(before)
        candidates = MemoryBag.concat([Change.between(first, change.deletes).deletes.loaded(), change.inserts.loaded()])
        rows, last = self._loaded(candidates), MemoryBag(first.table().slice(len(first) - 1))
        if Change.between(rows, self._loaded(MemoryBag.concat([candidates, last]))):
            raise Obstacle("a row has left its LIMIT, and the next one is not known")
        return rows.batches()

    def _sorted(self, rows: Bag) -> Iterator[pa.RecordBatch]:
        return self._plan.results(self._sql, {_CANDIDATES: rows})

    def _loaded(self, rows: Bag) -> MemoryBag:
        return MemoryBag(pa.Table.from_batches(self._sorted(rows), rows.schema))


def _as_output(term: Node, query: Node) -> Node:
    """A term of ORDER BY, as it is written for the stored rows."""
    items = query.get("select_list", [expression("*")])
    if integer(term) or (term["class"] == "STAR" and not any(term.get(key) for key in ("expr", "exclude_list"))):
        return term
    if items == [expression("*")] and (term == expression(WHOLE_ROW) or column_name(term)):
        return term
    if not any(each.get("class") == "STAR" for each in nodes(items, into_queries=False)):
        name = (column_name(term) or "").lower()
        by_alias = [number for number, item in enumerate(items, 1) if name and item["alias"].lower() == name]
        if numbers := by_alias or [number for number, item in enumerate(items, 1) if unnamed(item) == term]:
            return expression(str(numbers[-1]))
    raise Obstacle("it is sorted by something that is not one of its columns")
