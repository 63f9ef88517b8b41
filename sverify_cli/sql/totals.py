"""Running totals: a query of counts, sums and averages, split into one that adds up groups and one that reads them."""

import re
from collections.abc import Sequence

from duckdb.sqltypes import DuckDBPyType

from sverify_cli.sql.delta import FlatQuery, Obstacle, Select, names_in, own_names
from sverify_cli.sql.ordering import EXACT, MACROS, PARTS, SUMS, called, of_float
from sverify_cli.sql.statement import aggregates
from sverify_cli.sql.tree import (
    Node,
    arguments,
    as_sql,
    column_name,
    expression,
    function_name,
    named_table,
    own_query,
    rewritten,
    select,
    stored_tables,
    unnamed,
)

TOTALS = "running$totals"
_ROWS = "total$0"
_COUNTS = ("count", "count_star")
_EXACT_TYPES = ("bigint", "hugeint", "decimal")
_KEPT_AS_IT_IS = re.compile(r"boolean|varchar|blob|decimal|date|time|timestamp.*|u?(tiny|small|big|huge)?int(eger)?")
# These can be equal but look different, as 0.0 and -0.0 do. Kept as text, a form goes when its last row does.
_KEPT_AS_TEXT = ("float", "double", "interval", "uuid", "enum")


class Totals:
    """Raises `Obstacle` unless all the query's tables are read by one SELECT that only counts and sums."""

    def __init__(self, query: FlatQuery) -> None:
        self._query = query
        self._select = own = self._grouping()
        self._keys = own.groups()
        named = list(map(names_in, self._keys))
        # In a subtotal it matters which of two keys an expression is taken for.
        if not all(named) or (len(own.node["group_sets"]) > 1 and sum(map(len, named)) > len(set().union(*named))):
            raise Obstacle("keys that are constant or alike")
        self._parts = [called("count_star", expression("count(*)"))]
        self._key_types = self._types(self._keys)
        sums = [call for call in own.aggregates if function_name(call) in SUMS]
        self._sum_types = dict(zip(map(id, sums), self._types([called("sum", call) for call in sums]), strict=True))
        stored = [_stored(key, self._key_types[n]) | {"alias": f"key${n}"} for n, key in enumerate(self._keys)]
        reading = self._reading_totals()
        self.from_totals: Node = rewritten(query.tree, lambda node: reading if node is own.node else None)
        """The query on the table `TOTALS`. It fails if a group has a float that cannot be added exactly."""
        parts = [part | {"alias": f"total${n}"} for n, part in enumerate(self._parts)]
        self.adding = select([*stored, *parts], own.node["from_table"], own.resolved(own.node["where_clause"])) | {
            "group_expressions": [expression(str(n + 1)) for n in range(len(stored))],
            "group_sets": [list(range(len(stored)))] if stored else [],
        }
        """The query that gives that table."""
        self.identity = MACROS + as_sql(self.adding)
        """Totals that other SQL added up are of no use."""

    def merging(self, gained: Sequence[str], lost: Sequence[str]) -> Node:
        """The query that adds up tables which `adding` gave. A group without rows leaves no trace."""
        keys = [f"key${n}" for n in range(len(self._keys))]
        sums = [f"coalesce(sum(if(is_lost, -total${n}, total${n})), 0) AS total${n}" for n in range(len(self._parts))]
        rows = " UNION ALL ".join(f"SELECT *, {name in lost} AS is_lost FROM {name}" for name in (*gained, *lost))
        return own_query(f"* FROM (SELECT {', '.join([*keys, *sums])} FROM ({rows}) GROUP BY ALL) WHERE {_ROWS} <> 0")

    def _grouping(self) -> Select:
        """The outermost one. The rest of the query is run again on all its groups."""
        node = self._query.tree
        while node["type"] == "SELECT_NODE" and not (node["sample"] or self._query.follows_arrival):
            own, source = Select(node, self._query), node["from_table"]
            in_from = len(stored_tables([source, node["where_clause"]]))
            if own.aggregates and 0 < in_from == len(self._query.tables) and all(map(_is_total, own.aggregates)):
                return own
            if source["type"] != "SUBQUERY":
                break
            node = source["subquery"]["node"]
        raise Obstacle("not only counts and sums")

    def _types(self, values: Sequence[Node]) -> list[DuckDBPyType]:
        query = select(list(map(self._select.resolved, values)), self._select.node["from_table"])
        return self._query.bound(query).types if values else []

    def _reading_totals(self) -> Node:
        own = self._select
        # Such a name means the alias in some clauses and the column in others.
        ambiguous = {name for name, value in own.aliases.items() if name != (column_name(value) or "").lower()}
        ambiguous &= own.columns
        keys = [expression(f"key${n}::{kind}") for n, kind in enumerate(self._key_types)]

        def from_totals(node: Node, *, is_item: bool = False) -> Node | None:
            if "class" not in node:
                return None
            if aggregates(node):
                return expression(self._total(node)) | {"alias": node["alias"]}
            if node["class"] in ("SUBQUERY", "LAMBDA", "STAR", "POSITIONAL_REFERENCE"):
                raise Obstacle("an expression with names of its own")
            is_key = unnamed(node) in self._keys
            if is_key and not is_item and names_in(node) & ambiguous:
                raise Obstacle("an alias that hides a column")
            if not is_key and own_names(node) & own.columns:
                raise Obstacle("a key that is spelled in two ways")
            return keys[self._keys.index(unnamed(node))] | {"alias": node["alias"]} if is_key else None

        def in_order(node: Node) -> Node | None:
            is_alias = "null_order" in node and (column_name(node["expression"]) or "").lower() in own.aliases
            return node if is_alias else from_totals(node)

        if any(each.get("distinct_on_targets") for each in own.node["modifiers"]):
            raise Obstacle("DISTINCT ON")
        items = rewritten(own.items, lambda node: from_totals(node, is_item=True))
        names = self._query.bound(own.node).columns
        if len(names) != len(items):
            raise Obstacle("a column that becomes several")
        return own.node | {
            "select_list": [item | {"alias": name} for item, name in zip(items, names, strict=True)],
            "from_table": named_table(TOTALS),
            "where_clause": None,
            "group_expressions": keys,
            "group_sets": own.node["group_sets"] or ([list(range(len(keys)))] if keys else []),
            "aggregate_handling": "STANDARD_HANDLING",
            "having": rewritten(own.node["having"], from_totals),
            "qualify": rewritten(own.node["qualify"], from_totals),
            "modifiers": rewritten(own.node["modifiers"], in_order),
        }

    def _total(self, call: Node) -> str:
        """SQL that gives an aggregate from the totals."""
        if function_name(call) in _COUNTS:
            return f"coalesce({self._sum(function_name(call), call)}, 0)::BIGINT"
        count, kind = f"{self._sum('count', call)}::BIGINT", self._sum_types[id(call)]
        is_sum = function_name(call) == "sum"
        if kind.id in _EXACT_TYPES and (is_sum or call.get(EXACT)):
            total = f"{self._sum('sum', call)}::{kind}"
        elif kind.id == "double" and call.get(EXACT):
            parts = ", ".join(self._sum("sum", call, f"exact${part}(x)") for part in PARTS)
            misfits = self._sum("sum", call, "exact$misfit(x)::INT")
            total = f"CASE WHEN {misfits} > 0 THEN error('a float does not fit') ELSE exact$float({parts}) END"
        else:
            raise Obstacle(f"a sum of the type {kind} that is not exact")
        return f"CASE WHEN {count} > 0 THEN {total if is_sum else f'exact$mean({total}, {count})'} END"

    def _sum(self, function: str, call: Node, of: str = "") -> str:
        """SQL that adds up the column of the totals which holds this aggregate."""
        part = self._select.resolved(called(function, call, of_float(of, call) if of else None))
        if part not in self._parts:
            self._parts.append(part)
        return f"sum(total${self._parts.index(part)})"


def _stored(key: Node, kind: DuckDBPyType) -> Node:
    if kind.id in _KEPT_AS_TEXT:
        return expression("key::VARCHAR", key=key)
    if not _KEPT_AS_IT_IS.fullmatch(kind.id):
        raise Obstacle(f"a key of the type {kind}")
    return key


def _is_total(call: Node) -> bool:
    return function_name(call) in (*_COUNTS, *SUMS) and not call["distinct"] and len(arguments(call)) < 2
