"""The SQL for what a query's rows gain and lose when one occurrence of a table changes, and all else holds still.

It is built from that occurrence upwards, and only through steps on an allow-list. A linear step, such as a filter, is
run on the change below it. Any other is run on the old rows and on the new, both cut down to the part that the change
touches: some groups, or the partners of some rows. To take too large a part costs only time, since the excess cancels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from sverify_cli.rows.types import is_nested
from sverify_cli.sql.flat import FlatQuery, Obstacle, Select, names_in, own_names
from sverify_cli.sql.ordering import PLAIN_JOINS, WHOLE_ROW
from sverify_cli.sql.tree import (
    Node,
    as_table,
    everything_in,
    expression,
    limited,
    named_table,
    nodes,
    own_query,
    rewritten,
    select,
)
from sverify_cli.words import quoted

# The tables that stand for the occurrence. CHANGED has its deletes and its inserts; NEARBY is filled from `nearby`.
OLD, NEW, DELETES, INSERTS, CHANGED = "moving$old", "moving$new", "moving$deletes", "moving$inserts", "moving$changed"
NEARBY = "moving$nearby"

_LINEAR_SIDES = {"INNER": ("left", "right"), "LEFT": ("left",), "RIGHT": ("right",), "SEMI": ("left",)}
_LINEAR_SIDES |= {"ANTI": ("left",), "FULL": ()}
_CLAUSES = {"type", "cte_map", "modifiers", "select_list", "from_table", "where_clause", "having", "qualify"}
_CLAUSES |= {"group_expressions", "group_sets", "aggregate_handling"}
_MOST_CUTS = 3  # Each one triples the SQL below it.


class Sides(NamedTuple):
    """A part of the query changes by the rows of `gained` less those of `lost`."""

    lost: Node
    gained: Node
    touched: list[Node]
    """Between them they have every row of those two."""

    @classmethod
    def of(cls, lost: Node, gained: Node) -> "Sides":
        return cls(lost, gained, [lost, gained])

    def through(self, step: Callable[[Node], Node]) -> "Sides":
        return Sides(step(self.lost), step(self.gained), list(map(step, self.touched)))


class Delta:
    """Raises `Obstacle` with the step that it cannot pass. With `adds_up`, the caller sums the groups of `root`."""

    def __init__(self, query: FlatQuery, root: Node, tag: str, *, adds_up: bool = False) -> None:
        self._query, self._tag, self._summed = query, tag, root if adds_up else None
        self.cuts = 0
        """How many steps are not linear."""
        self.nearby: Node | None = None
        """The new rows of the touched groups, if one scan of the table can serve both sides."""
        self.groups: Node | None = None
        """Otherwise, a row for each touched group."""
        self.table = query.tables[tag]
        try:
            self.lost, self.gained, _ = self._of_query(root)
        except Obstacle as step:
            raise Obstacle(f"{self.table} passes through {step}") from None

    def _is_moving(self, node: Node) -> bool:
        return node.get("table_name") == self._tag

    def _holds(self, tree: object) -> bool:
        return any(map(self._is_moving, nodes(tree)))

    def _reading(self, tree: Node, name: str) -> Node:
        tags = {key: named_table(name)[key] for key in ("table_name", "qualified_name")}
        return dict(rewritten(tree, lambda node: node | tags if self._is_moving(node) else None))

    def _cut(self, part: Node) -> Sides:
        """`part` is a step on the whole table, with a filter for what the change touches."""
        self.cuts += 1
        if self._query.follows_arrival:
            raise Obstacle("a query that leaves an order open, or has a collation")
        if self.cuts > _MOST_CUTS:
            raise Obstacle(f"more than {_MOST_CUTS} groupings, outer joins and subqueries")
        return Sides.of(self._reading(part, OLD), self._reading(part, NEW))

    def _of_query(self, node: Node) -> Sides:
        kinds = {each["type"] for each in node["modifiers"]} - {"DISTINCT_MODIFIER"}
        # The order of a subquery may show in the view. That of DISTINCT ON only chooses rows.
        if kinds and (kinds != {"ORDER_MODIFIER"} or not node["modifiers"][0].get("distinct_on_targets")):
            raise Obstacle("a subquery with ORDER BY or LIMIT")
        if node["type"] not in ("SELECT_NODE", "SET_OPERATION_NODE") or self._holds(node["modifiers"]):
            raise Obstacle("a subquery in ORDER BY")
        sides = self._of_select(node) if node["type"] == "SELECT_NODE" else self._of_set_operation(node)
        return sides._replace(touched=[_union_all(sides.touched)])

    def _of_select(self, node: Node) -> Sides:
        if other := next((key for key, value in node.items() if value and key not in _CLAUSES), None):
            raise Obstacle(other.upper())
        own = Select(node, self._query)
        if own.may_hide_aggregate and not own.is_grouped:
            raise Obstacle("a select list with an aggregate in a subquery")
        keys = None if node is self._summed else own.keys()
        if self._holds(node["from_table"]):
            rows = self._of_table(node["from_table"]).through(lambda table: node | {"from_table": table})
        else:
            rows = self._of_subquery(node, [node["where_clause"], [] if own.is_grouped or keys else own.items])
        if keys is None:
            return rows
        # DuckDB groups by this very hash, so it agrees with its equality: on NULL, NaN and -0.0 too.
        hashed = expression("hash(key)", key=keys[0])
        for key in keys[1:]:
            hashed = expression("hash(others, key)", others=hashed, key=key)
        touched = [select([hashed], each["from_table"], own.resolved(each["where_clause"])) for each in rows.touched]
        is_touched = _among(hashed, _union_all(touched))
        whole = self._cut(_filtered(node, is_touched))
        if nearby := self._from_nearby(own, is_touched):
            return nearby
        self.groups = _union_all([*touched, limited(touched[0], 0)]) | {"setop_all": False}
        return whole

    def _from_nearby(self, own: Select, is_touched: Node) -> Sides | None:
        """The old rows of the touched groups are the new ones with the change undone."""
        node, table = own.node, own.node["from_table"]
        if not self._is_moving(table) or table["column_name_alias"]:
            return None
        named, schema = names_in(node), self._query.schemas[self.table]
        reads_all = any(
            each.get("class") in ("STAR", "POSITIONAL_REFERENCE") or own_names(each) == {table["alias"].lower()}
            for each in nodes(node)
        )
        fields = [field for field in schema if reads_all or field.name.lower() in named]
        # DuckDB's tables have no type for NULL alone, and its maps are equal only in the same order.
        if not fields or any(field.type == pa.null() or is_nested(field.type) for field in fields):
            return None
        items = own_query(", ".join(quoted(field.name) for field in fields))["select_list"]
        rows = _filtered(select(items, table, own.resolved(node["where_clause"])), is_touched)
        self.nearby = self._reading(rows, NEW)
        restored = _union_all([everything_in(named_table(NEARBY)), self._reading(rows, DELETES)])
        old = _union_all([restored, self._reading(rows, INSERTS)]) | {"setop_type": "EXCEPT"}
        return Sides.of(node | {"from_table": as_table(old, table["alias"])}, self._reading(node, NEARBY))

    def _of_subquery(self, node: Node, places: list[object]) -> Sides:
        """EXISTS and IN are an OR over the subquery's rows, to which a row that gives false adds nothing."""
        found = (each for each in nodes(places, into_queries=False) if self._holds(each.get("subquery")))
        if (condition := next(found, None)) is None or condition["subquery_type"] not in ("EXISTS", "ANY"):
            raise Obstacle("a subquery other than EXISTS or IN on single rows")
        (touched,) = self._of_query(condition["subquery"]["node"]).touched
        return self._cut(_filtered(node, expression("coalesce(met, true)", met=_with_subquery(condition, touched))))

    def _of_set_operation(self, node: Node) -> Sides:
        branches = node["children"]
        moving = next(filter(self._holds, branches))
        sides = self._of_query(moving)
        if node["setop_all"] and node["setop_type"] in ("UNION", "UNION_BY_NAME"):
            # The other branches give no rows, but still have a say in the types.
            return sides.through(
                lambda own: node | {"children": [own if each is moving else limited(each, 0) for each in branches]}
            )
        if node["setop_type"] not in ("UNION", "EXCEPT", "INTERSECT"):
            raise Obstacle(node["setop_type"].replace("_", " "))

        def in_common_types(branch: Node) -> Node:
            return as_table(_union_all([limited(node, 0), branch]))

        hashed = expression(f"hash({WHOLE_ROW})")
        is_touched = _among(hashed, select([hashed], in_common_types(sides.touched[0])))
        children = [_filtered(everything_in(in_common_types(each)), is_touched) for each in branches]
        return self._cut(node | {"children": children})

    def _of_table(self, node: Node) -> Sides:
        if node["sample"]:
            raise Obstacle("a sample")
        if self._is_moving(node):
            return Sides(self._reading(node, DELETES), self._reading(node, INSERTS), [self._reading(node, CHANGED)])
        if node["type"] == "SUBQUERY":
            sides = self._of_query(node["subquery"]["node"])
            return sides.through(lambda query: node | {"subquery": node["subquery"] | {"node": query}})
        if node.get("ref_type") not in PLAIN_JOINS or node["join_type"] not in _LINEAR_SIDES:
            raise Obstacle(str(node.get("ref_type", node["type"])).replace("_", " "))
        if self._holds(node["condition"]):
            raise Obstacle("a subquery in ON")
        return self._of_join(node, *(("left", "right") if self._holds(node["left"]) else ("right", "left")))

    def _of_join(self, node: Node, side: str, other: str) -> Sides:
        sides = self._of_table(node[side])
        if side in _LINEAR_SIDES[node["join_type"]]:
            return sides.through(lambda table: node | {side: table})
        if len(sides.touched) > 1 or (node["join_type"] == "FULL" and node[side]["type"] == "JOIN"):
            raise Obstacle("an outer join of a join")

        def joined(kind: str, left: Node, right: Node) -> Node:
            return node | {"join_type": kind, "left": left, "right": right}

        # The join's own condition finds the partners, so it casts and compares them as the join does.
        partners = joined("SEMI", node[other], sides.touched[0])
        cut = self._cut(node | {other: partners})
        if node["join_type"] != "FULL":
            return cut

        def with_unmatched(join: Node, changed: Node) -> Node:
            """Of the changing side: the rows that match those partners, and the changed ones that match nothing."""
            parts = joined("SEMI", join[side], partners), joined("ANTI", changed, node[other])
            return join | {side: as_table(_union_all(list(map(everything_in, parts))), node[side]["alias"])}

        return Sides.of(with_unmatched(cut.lost, sides.lost), with_unmatched(cut.gained, sides.gained))


def _union_all(queries: Sequence[Node]) -> Node:
    return own_query("1 UNION ALL SELECT 1") | {"children": list(queries)} if len(queries) > 1 else queries[0]


def _filtered(query: Node, condition: Node) -> Node:
    own = query["where_clause"]
    return query | {"where_clause": expression("own AND added", own=own, added=condition) if own else condition}


def _with_subquery(condition: Node, query: Node) -> Node:
    """An EXISTS or an IN, asked of another query."""
    return condition | {"subquery": condition["subquery"] | {"node": query}, "alias": ""}


def _among(value: Node, query: Node) -> Node:
    return _with_subquery(expression("value IN (SELECT 1)", value=value), query)
