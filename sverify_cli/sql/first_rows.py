"""A final ORDER BY with a LIMIT, which can be kept up from the rows that it let through last time."""

import pyarrow as pa

from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.sql.flat import WHOLE_ROW, FlatQuery, Obstacle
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

_CANDIDATES = "first$rows"


def has_limit(query: Node) -> bool:
    return any(each["type"].startswith("LIMIT") for each in query["modifiers"])


class FirstRows:
    """Raises `Obstacle` unless the view's own columns tell the order of its rows."""

    def __init__(self, plan: Plan) -> None:
        self._plan, tree = plan, plan.flat.tree
        *others, limit = tree["modifiers"]
        count = integer(limit.get("limit")) if limit.get("limit_type") == "ROW_COUNT" else None
        if plan.flat.follows_arrival or not count or limit["offset"] or tree["type"] != "SELECT_NODE":
            raise Obstacle("its LIMIT has an OFFSET, is not a plain number, or leaves the order open")
        self._count, self.unlimited = count, tree | {"modifiers": others}
        terms = [term | {"expression": _as_output(term["expression"], plan.flat)} for term in others[-1]["orders"]]
        modifiers = [others[-1] | {"orders": terms}, limit]
        self._sql = as_sql(everything_in(named_table(_CANDIDATES)) | {"modifiers": modifiers})

    def after(self, before: Bag, change: Change) -> MemoryBag:
        """`change` is that of `unlimited`. Every row that was cut off comes after the last of `before`."""
        first = self._first(before)
        staying = Change.between(first, change.deletes).deletes.loaded()
        candidates = MemoryBag.concat([staying, change.inserts.loaded()])
        rows = self._first(candidates)
        if len(first) == self._count:
            last = MemoryBag(first.table().slice(self._count - 1))
            if Change.between(rows, self._first(MemoryBag.concat([candidates, last]))):
                raise Obstacle("a row has left its LIMIT, and the next one is not known")
        return rows

    def _first(self, rows: Bag) -> MemoryBag:
        batches = self._plan.session({_CANDIDATES: rows}).run(self._sql).batches
        return MemoryBag(pa.Table.from_batches(batches).cast(rows.schema)) if rows else rows.loaded()


def _as_output(term: Node, query: FlatQuery) -> Node:
    """A term of ORDER BY, as it is written for the stored rows."""
    items = query.tree["select_list"]
    if any(name in str(kind) for kind in query.bound(query.tree).types for name in ("ENUM", "UUID", "INTERVAL")):
        raise Obstacle("its LIMIT is on a type that is stored as another")
    if integer(term) or (term["class"] == "STAR" and not any(term.get(key) for key in ("expr", "exclude_list"))):
        return term
    if items == [expression("*")] and (term == expression(WHOLE_ROW) or column_name(term)):
        return term
    if not any(each.get("class") == "STAR" for each in nodes(items, into_queries=False)):
        name = (column_name(term) or "").lower()
        by_alias = [number for number, item in enumerate(items, 1) if name and item["alias"].lower() == name]
        if numbers := by_alias or [number for number, item in enumerate(items, 1) if unnamed(item) == term]:
            return expression(str(numbers[-1]))
    raise Obstacle("its LIMIT goes by something that is not one of its columns")
