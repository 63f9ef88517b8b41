"""A view's query in the form that changes are followed through, and the keys that split up a SELECT."""

from collections.abc import Mapping
from functools import cached_property
from itertools import count
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyRelation

from sverify_cli.rows.bag import MemoryBag
from sverify_cli.sql.ordering import WHOLE_ROW, Ordered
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
    named_table,
    nodes,
    of_class,
    rewritten,
    table_name,
    unnamed,
)

_MOST_COPIES = 100
OTHER_ROWS = "its stored rows are not those that the query gave"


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
