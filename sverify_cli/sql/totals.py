"""Running totals: a query of counts, sums and averages, split into one that adds up groups and one that reads them."""

import re
from collections.abc import Sequence

from duckdb.sqltypes import DuckDBPyType

from sverify_cli.sql.exact_sum import EXACT, FROM_PARTS, IS_MISFIT, PARTS, SUMS, called, sum_of
from sverify_cli.sql.flat import FlatQuery, Obstacle, Select, names_in, own_names
from sverify_cli.sql.functions import aggregates
from sverify_cli.sql.tree import (
    Node,
    arguments,
    as_sql,
    as_table,
    become,
    column_name,
    copied,
    expression,
    function_name,
    named_table,
    nodes,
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
# Text tells apart values that are equal but look different, such as 0.0 and -0.0, so none outlives its rows.
_KEPT_AS_TEXT = ("float", "double", "interval", "uuid", "enum")
_CLAUSES = ("select_list", "having", "qualify", "modifiers")


class Totals:
    """Raises `Obstacle` unless all the query's tables are read by one SELECT that only counts and sums."""

    def __init__(self, query: FlatQuery) -> None:
        self._query = query
        self.plain = copied(query.tree)
        """The query on its tables, with the very arithmetic of `from_totals`."""
        self._select = own = self._grouping()
        self._keys = own.groups()
        named = list(map(names_in, self._keys))
        # In a subtotal it matters which of two keys an expression is taken for.
        if not all(named) or (len(own.node["group_sets"]) > 1 and sum(map(len, named)) > len(set().union(*named))):
            raise Obstacle("keys that are constant or alike")
        self._parts = [expression("count(*)")]
        self._types: dict[str, DuckDBPyType] = {}
        self._where = own.node["where_clause"] and own.resolved(own.node["where_clause"])
        self._bind(self._keys)
        self._bind([called("sum", call) for call in _calls(own.node) if function_name(call) in SUMS])
        self._divide_averages()
        stored = [self._stored_key(key) | {"alias": f"key${n}"} for n, key in enumerate(self._keys)]
        reading = self._reading_totals()
        self.from_totals: Node = rewritten(self.plain, lambda node: reading if node is own.node else None)
        """The query on the table `TOTALS`. It fails if a group has a float that cannot be added exactly."""
        parts = [part | {"alias": f"total${n}"} for n, part in enumerate(self._parts)]
        self.adding = select([*stored, *parts], own.node["from_table"], self._where) | {
            "group_expressions": [expression(str(n + 1)) for n in range(len(stored))],
            "group_sets": [list(range(len(stored)))] if stored else [],
        }
        """The query that gives that table."""
        self.identity = as_sql(self.adding)
        """Totals that other SQL added up are of no use."""
        whole = rewritten(self.from_totals, lambda node: as_table(self.adding) if node == named_table(TOTALS) else None)
        if query.bound(whole).types != query.bound(query.tree).types:
            raise Obstacle("totals of other types")

    def merging(self, gained: Sequence[str], lost: Sequence[str]) -> Node:
        """The query that adds up tables which `adding` gave. A group without rows leaves no trace."""
        keys = [f"key${n}" for n in range(len(self._keys))]
        sums = [f"coalesce(sum(if(is_lost, -total${n}, total${n})), 0) AS total${n}" for n in range(len(self._parts))]
        rows = " UNION ALL ".join(f"SELECT *, {name in lost} AS is_lost FROM {name}" for name in (*gained, *lost))
        return own_query(f"* FROM (SELECT {', '.join([*keys, *sums])} FROM ({rows}) GROUP BY ALL) WHERE {_ROWS} <> 0")

    def _grouping(self) -> Select:
        """The outermost one. The rest of the query is run again on all its groups."""
        node = self.plain
        while node["type"] == "SELECT_NODE" and not (node["sample"] or self._query.follows_arrival):
            own, source = Select(node, self._query), node["from_table"]
            in_from = len(stored_tables([source, node["where_clause"]]))
            if own.has_aggregate and 0 < in_from == len(self._query.tables) and all(map(_is_total, _calls(node))):
                return own
            if source["type"] != "SUBQUERY":
                break
            node = source["subquery"]["node"]
        raise Obstacle("not only counts and sums")

    def _bind(self, values: Sequence[Node]) -> None:
        if values:
            kinds = self._query.bound(select(list(map(self._select.resolved, values)), self._select.node["from_table"]))
            self._types.update(zip((str(unnamed(each)) for each in values), kinds.types, strict=True))

    def _type(self, value: Node) -> DuckDBPyType:
        return self._types[str(unnamed(value))]

    def _divide_averages(self) -> None:
        """DuckDB divides integers and decimals in a precision that SQL cannot ask for. Ours are rounded once."""
        for call in _calls(self._select.node):
            if function_name(call) in ("avg", "mean") and (kind := self._type(called("sum", call))).id in _EXACT_TYPES:
                scale = dict(kind.children)["scale"] if kind.id == "decimal" else 0
                quotient = f"replace(total::VARCHAR, '.', '')::DOUBLE / (n * 1e{scale})"
                become(call, expression(quotient, total=called("sum", call), n=called("count", call)))
        self._select = Select(self._select.node, self._query)

    def _stored_key(self, key: Node) -> Node:
        if (kind := self._type(key)).id in _KEPT_AS_TEXT:
            return expression("key::VARCHAR", key=key)
        if not _KEPT_AS_IT_IS.fullmatch(kind.id):
            raise Obstacle(f"a key of the type {kind}")
        return key

    def _reading_totals(self) -> Node:
        own = self._select
        # Such a name means the alias in some clauses and the column in others.
        ambiguous = {name for name, value in own.aliases.items() if name != (column_name(value) or "").lower()}
        ambiguous &= own.columns
        keys = [expression(f"key${n}::{self._type(key)}") for n, key in enumerate(self._keys)]

        def from_totals(node: Node, *, is_item: bool = False) -> Node | None:
            if "class" not in node:
                return None
            if aggregates(node):
                return self._total(node) | {"alias": node["alias"]}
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

    def _total(self, call: Node) -> Node:
        if function_name(call) in _COUNTS:
            return expression(f"coalesce(sum({self._column(call)}), 0)::BIGINT")
        count, kind = f"sum({self._column(called('count', call))})", self._type(called("sum", call))
        if kind.id in _EXACT_TYPES:
            return expression(f"CASE WHEN {count} > 0 THEN sum({self._column(call)})::{kind} END")
        if kind.id != "double" or EXACT not in call:
            raise Obstacle(f"a sum of the type {kind} that is not exact")
        parts = {name: expression(f"sum({self._column(sum_of(sql, call))})::HUGEINT") for name, sql in PARTS.items()}
        misfits = f"sum({self._column(sum_of(f'{IS_MISFIT}::INT', call))})"
        divisor = "1" if function_name(call) == "sum" else f"{count}::BIGINT"
        total = f"WHEN {misfits} > 0 THEN error('a float does not fit') WHEN {count} > 0 THEN {FROM_PARTS} / {divisor}"
        return expression(f"CASE {total} END", **parts)

    def _column(self, call: Node) -> str:
        part = self._select.resolved(called(function_name(call), call))
        if part not in self._parts:
            self._parts.append(part)
        return f"total${self._parts.index(part)}"


def _calls(query: Node) -> list[Node]:
    return list(filter(aggregates, nodes([query[clause] for clause in _CLAUSES], into_queries=False)))


def _is_total(call: Node) -> bool:
    return function_name(call) in (*_COUNTS, *SUMS) and not call["distinct"] and len(arguments(call)) < 2
