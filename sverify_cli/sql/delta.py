"""The SQL for what a query's rows gain and lose when one occurrence of a table changes, and all else holds still.

It is built from that occurrence upwards, and only through steps on an allow-list. A linear step, such as a filter, is
run on the change below it. Any other is run on the old rows and on the new, both cut down to the part that the change
touches: some groups, or the partners of some rows. To take too large a part costs only time, since the excess cancels.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyRelation

from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.types import is_nested
from sverify_cli.sql.ordering import PLAIN_JOINS, WHOLE_ROW, Ordered
from sverify_cli.sql.session import Session
from sverify_cli.sql.statement import aggregates, needs_many_rows
from sverify_cli.sql.tree import (
    Node,
    as_sql,
    as_table,
    column_name,
    definitions,
    everything_in,
    expands,
    expression,
    function_name,
    integer,
    limited,
    named_table,
    nodes,
    of_class,
    own_query,
    rewritten,
    select,
    table_name,
    unnamed,
    with_subquery,
)
from sverify_cli.words import quoted

_MOST_COPIES = 100

# The tables that stand for the occurrence. CHANGED has its deletes and its inserts; NEARBY is filled from `nearby`.
OLD, NEW, DELETES, INSERTS, CHANGED = "moving$old", "moving$new", "moving$deletes", "moving$inserts", "moving$changed"
NEARBY = "moving$nearby"

_LINEAR_SIDES = {"INNER": ("left", "right"), "LEFT": ("left",), "RIGHT": ("right",), "SEMI": ("left",)}
_LINEAR_SIDES |= {"ANTI": ("left",), "FULL": ()}
_CLAUSES = {"type", "cte_map", "modifiers", "select_list", "from_table", "where_clause", "having", "qualify"}
_CLAUSES |= {"group_expressions", "group_sets", "aggregate_handling"}
_MOST_CUTS = 3  # Each one triples the SQL below it.


class Obstacle(Exception):
    """Why a view cannot be updated from the change."""


class FlatQuery:
    """Each WITH query is copied to where it is read, and each occurrence of a table has a tag for its name."""

    def __init__(self, ordered: Ordered, schemas: Mapping[str, pa.Schema], session: Session) -> None:
        self.follows_arrival, self.schemas, self._session = ordered.follows_arrival, schemas, session
        self.tables: dict[str, str] = {}
        """The table that each tag stands for."""
        self._defined, self._copies = definitions(ordered.query), count()
        self._outermost = {id(each["value"]) for each in ordered.query["cte_map"]["map"]}
        self.tree: Node = rewritten(ordered.query, self._flattened)

    def _flattened(self, node: Node) -> Node | None:
        if node.get("type") == "RECURSIVE_CTE_NODE":
            raise Obstacle("its query is recursive")
        if node.get("cte_map", {}).get("map"):
            return dict(rewritten(node | {"cte_map": {"map": []}}, self._flattened))
        if node.get("is_implicit"):  # A comma cannot stand inside another join.
            return dict(rewritten(node | {"is_implicit": False}, self._flattened))
        if node.get("type") != "BASE_TABLE":
            return None
        alias, renamed = node["alias"] or table_name(node), node["column_name_alias"]
        if defined := self._defined.get(id(node)):
            if next(self._copies) > _MOST_COPIES:
                raise Obstacle(f"its WITH queries are read over {_MOST_COPIES} times")
            table = as_table(rewritten(defined["query_node"], self._flattened), alias)
            if id(defined) not in self._outermost:
                self.bound(everything_in(table))  # A name from an outer query could mean another column here.
            renamed = [*renamed, *defined["aliases"][len(renamed) :]]
        else:
            table = named_table(tag := f"occurrence${len(self.tables)}", alias)
            self.tables[tag] = {name.lower(): name for name in self.schemas}[table_name(node).lower()]
            self._session.show({tag: MemoryBag.empty(self.schemas[self.tables[tag]])})
        return table | {"column_name_alias": renamed, "sample": node["sample"]}

    def bound(self, query: Node) -> DuckDBPyRelation:
        """For the names and types of a part of the query. Raises SqlError if it cannot stand alone."""
        return self._session.bound(as_sql(query))


class Select:
    """One SELECT of a flat query."""

    def __init__(self, node: Node, query: FlatQuery) -> None:
        self.node, self._query = node, query
        self.items: list[Node] = node["select_list"]
        self.aliases = {item["alias"].lower(): unnamed(item) for item in self.items if item["alias"]}
        own = [self.items, node["having"], node["qualify"], node["modifiers"]]
        self.windows = of_class("WINDOW", own, into_queries=False)
        self.aggregates = list(filter(aggregates, nodes(own, into_queries=False)))
        # An aggregate in a subquery groups this SELECT if it names only this SELECT's columns.
        self.may_hide_aggregate = any(map(aggregates, nodes([each["subquery"] for each in of_class("SUBQUERY", own)])))
        self._groups_by_all = node["aggregate_handling"] != "STANDARD_HANDLING"
        self.is_grouped = bool(self.aggregates or node["group_sets"] or node["having"] or self._groups_by_all)

    @cached_property
    def columns(self) -> set[str]:
        """The names that FROM gives, in lower case. They hide an alias."""
        source = self.node["from_table"]
        tables = [each.get("alias", "") for each in nodes(source, into_queries=False) if "sample" in each]
        return {name.lower() for name in (*self._query.bound(everything_in(source)).columns, *tables)}

    def resolved(self, value: Any, within: frozenset[str] = frozenset()) -> Any:
        """An expression with each alias spelled out, so that it means the same without the select list."""

        def spelled_out(node: Node) -> Node | None:
            name = (column_name(node) or "").lower()
            if name in self.aliases and name not in within and name not in self.columns:
                return dict(self.resolved(self.aliases[name], within | {name}))
            if node.get("class") in ("SUBQUERY", "LAMBDA"):  # They have names of their own.
                if names_in(node) & (self.aliases.keys() - self.columns):
                    raise Obstacle("a subquery or a lambda that may use an alias")
                return node
            return None

        return value and unnamed(rewritten(value, spelled_out))

    def groups(self) -> list[Node]:
        if not self._groups_by_all:
            return [self.resolved(self._item_at(each) or each) for each in self.node["group_expressions"]]
        items = map(self.resolved, self.items)
        return [item for item in items if names_in(item) and not any(map(needs_many_rows, nodes(item)))]

    def _item_at(self, value: Node) -> Node | None:
        if (number := integer(value)) is None:
            return None
        if any(map(expands, nodes(self.items[:number], into_queries=False))):
            raise Obstacle("a position among columns that a star or unnest gives")
        return self.items[number - 1]

    def keys(self) -> list[Node] | None:
        """Expressions that every group, partition and DISTINCT here shares. None if each row is handled alone."""
        stages: list[tuple[str, list[Node]]] = []
        if self.is_grouped:
            groups, sets = self.groups(), self.node["group_sets"]
            in_every_set = [each for n, each in enumerate(groups) if all(n in one for one in sets)]
            stages.append(("an aggregate over all rows", in_every_set))
        for window in self.windows:
            stages.append(("a window over all rows", list(map(self.resolved, window["partitions"]))))
        for each in self.node["modifiers"]:
            if each["type"] == "DISTINCT_MODIFIER":
                stages.append(("DISTINCT", self._distinct_on(each["distinct_on_targets"])))
        keys = None
        for what, own in stages:
            usable = [key for key in own if key == expression(WHOLE_ROW) or _is_of_one_row(key)]
            if not (keys := [key for key in usable if keys is None or key in keys]):
                raise Obstacle(what)
        return keys

    def _distinct_on(self, targets: list[Node]) -> list[Node]:
        """Here, unlike in GROUP BY, an alias hides a column."""
        if self.items == [expression("*")]:
            return targets or [expression(WHOLE_ROW)]
        if targets and any(each.get("replace_list") or each.get("rename_list") for each in nodes(self.items)):
            return []
        chosen = (self._item_at(each) or self.aliases.get((column_name(each) or "").lower(), each) for each in targets)
        return list(map(self.resolved, list(chosen) or self.items))


def names_in(tree: object) -> set[str]:
    """In lower case, each name that may be a column's."""
    return {name for node in nodes(tree) for name in own_names(node)}


def own_names(node: Node) -> set[str]:
    """In `s.upper()` the column is part of the function's name."""
    names = node["qualified_name"]["path"][:-1] if function_name(node) else node.get("column_names", ())
    return set(map(str.lower, names))


def _is_of_one_row(value: Node) -> bool:
    barred = ("SUBQUERY", "POSITIONAL_REFERENCE")
    return not any(needs_many_rows(each) or expands(each) or each.get("class") in barred for each in nodes(value))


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
        return self._cut(_filtered(node, expression("coalesce(met, true)", met=with_subquery(condition, touched))))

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
            return sides.through(lambda query: with_subquery(node, query))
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


def _among(value: Node, query: Node) -> Node:
    return with_subquery(expression("value IN (SELECT 1)", value=value), query)


def as_output(term: Node, query: Node) -> Node:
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
    raise Obstacle("it is sorted by something that its SELECT does not name")
