"""Making a view's rows independent of the order in which its input arrives, and so of the number of threads.

Each rewrite picks one of the answers that the query allows anyway. Where none can, the query `follows_arrival`:
it must run on one thread, over sorted copies of its tables.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import count

from sverify_cli.sql.exact_sum import EXACT, SUMS
from sverify_cli.sql.functions import aggregates, is_aggregate, macro_of
from sverify_cli.sql.tree import (
    Node,
    arguments,
    ascending,
    become,
    copied,
    definitions,
    expression,
    expression_text,
    function_name,
    nodes,
    parse,
    reachable,
)
from sverify_cli.words import quoted

_IGNORE_ORDER = {
    *("approx_count_distinct", "bit_and", "bit_or", "bit_xor", "bitstring_agg", "bool_and", "bool_or", "count"),
    *("count_if", "count_star", "countif", "histogram", "histogram_exact", "mad", "max", "median", "min", "quantile"),
    *("quantile_cont", "quantile_disc", "regr_count", "percentile_cont", "percentile_disc"),
    *("cume_dist", "dense_rank", "percent_rank", "rank", "rank_dense"),
}
# Order changes their last digits or breaks a tie, but they give nothing that must belong with another column's value.
_SUMMARIES = re.compile(
    r"sum|avg|mean|f(sum|avg)|kahan_sum|product|(std|var|covar|regr_|kurt|skew)\w*|corr|sem|entropy|mode"
)
# DuckDB plans an exact sum in some 20 ms, so a query with more of them adds each one's terms in sorted order instead.
_MOST_EXACT_SUMS = 50
_PICK_FROM_FRAME = {"first_value", "last_value", "nth_value"}


@dataclass(frozen=True)
class Ordered:
    query: Node
    follows_arrival: bool


def ordered(original: Node, columns: Set[str], *, break_ties: bool) -> Ordered:
    """Ties are broken by all columns, which may not be to hand. Without that, they too follow arrival."""
    query = copied(original)
    _keep_names(query)
    for call in reversed([node for node in nodes(query) if aggregates(node) and macro_of(function_name(node))]):
        parameters, body = macro_of(function_name(call)) or ([], "")
        if not (call["filter"] or call["distinct"] or call["order_bys"]["orders"] or call["schema"]):
            become(call, expression(body, **dict(zip(parameters, arguments(call), strict=False))))
    rewrite = _Rewrite(query, columns, break_ties)
    for node in reversed([node for node in nodes(query) if "modifiers" in node]):
        rewrite.query(node)
    return Ordered(query, rewrite.follows_arrival)


class _Rewrite:
    def __init__(self, query: Node, columns: Set[str], break_ties: bool) -> None:
        self._columns = {*columns, *_names_given(query)}
        self._break_ties = break_ties
        self._numbers = count()
        defined = definitions(query)
        self._reads_an_order = {
            id(node): any(_gives_an_order(each) for each in reachable(node, defined) if each is not node)
            for node in nodes(query)
            if "modifiers" in node
        }
        self.follows_arrival = any(map(_follows_arrival, nodes(query)))

    def query(self, node: Node) -> None:
        own = [part for key, part in node.items() if key not in ("cte_map", "children", "left", "right")]
        calls = [call for call in nodes(own, into_queries=False) if call.get("class") == "WINDOW" or aggregates(call)]
        windows, totals = ([call for call in calls if call["class"] == kind] for kind in ("WINDOW", "FUNCTION"))
        is_grouped = node.get("group_sets") or totals
        may_reorder = not self._reads_an_order.get(id(node), True)
        rows = (
            _groups(node)
            if is_grouped
            else self._whole_rows(node["from_table"])
            if windows and "from_table" in node
            else []
        )
        ties = rows if may_reorder and self._break_ties else []

        pivots = (each["aggregates"] for each in nodes(own) if each.get("type") == "PIVOT")
        in_pivots = set(map(id, nodes(list(pivots))))
        # Calls that show values take one order, or `first(a), first(b)` would make up a row.
        shown = [copied(each) for call in totals if _shows_values(call) for each in arguments(call)]
        has_few_sums = sum(function_name(call) in SUMS for call in totals) <= _MOST_EXACT_SUMS
        for call in reversed(totals):
            self._sort_input(
                call, shown if may_reorder else [], may_be_exact=has_few_sums and id(call) not in in_pivots
            )
        for call in reversed(windows):
            self._window(call, ties)
        if not _keeps_first_rows(node):
            return
        if may_reorder and self._break_ties:
            self._cut(node, _outputs(node) or (rows if is_grouped else [expression("row(*COLUMNS(*))")]))
        else:
            self._cut(node, [])

    def _window(self, call: Node, ties: list[Node]) -> None:
        name = function_name(call)
        counts_rows = call["start"].endswith("_ROWS") or call["end"].endswith("_ROWS")
        if not is_aggregate(name) and name not in _PICK_FROM_FRAME | _IGNORE_ORDER:
            self._break(call["arg_orders"] or call["orders"], ties)
            return
        if counts_rows:  # These exclusions go by ties, so theirs must stay.
            self._break(call["orders"], [] if call["exclude_clause"] in ("GROUP", "TIES") else ties)
        if _shows_values(call) and not call["arg_orders"]:
            if counts_rows:
                return
            call["arg_orders"] = list(map(copied, call["orders"])) if ties else []
        self._sort_input(call, ties, may_be_exact=True)

    def _sort_input(self, call: Node, shared: list[Node], *, may_be_exact: bool) -> None:
        name = function_name(call)
        own_order = call["arg_orders"] if call["class"] == "WINDOW" else call["order_bys"]["orders"]
        if name in _IGNORE_ORDER:
            return
        if name in SUMS and may_be_exact and len(arguments(call)) == 1 and not (own_order or call["distinct"]):
            call[EXACT] = True
        elif macro_of(name) or call["schema"] or (_shows_values(call) and not shared):
            self.follows_arrival = True
        else:
            terms = shared if _shows_values(call) else arguments(call)
            own_order += [ascending(each) for each in terms if each["class"] != "CONSTANT"]

    def _cut(self, node: Node, ties: list[Node]) -> None:
        orders: list[Node] = next(
            (each["orders"] for each in node["modifiers"] if each["type"] == "ORDER_MODIFIER"), []
        )
        stars = [order["expression"] for order in orders if order["expression"]["class"] == "STAR"]
        if stars != [_order_by_all()]:
            self._break(orders, [] if stars else ties)

    def _whole_rows(self, source: Node) -> list[Node]:
        """A table's name stands for its whole row, unless a column has that name too."""
        if source["type"] == "EMPTY":
            return []
        if source["type"] == "JOIN":
            sides = [self._whole_rows(source[side]) for side in ("left", "right")]
            return [*sides[0], *sides[1]] if all(sides) else []
        if source["type"] == "SUBQUERY" and not source["alias"]:
            source["alias"] = f"sverify_rows_{next(self._numbers)}"
        name = source["alias"] or source.get("table_name", "")
        return [] if not name or name.lower() in self._columns else [expression(quoted(name))]

    def _break(self, orders: list[Node], ties: list[Node]) -> None:
        """With no order at all, the query asks for the order of arrival."""
        if orders and ties:
            orders += map(ascending, ties)
        else:
            self.follows_arrival = True


def _order_by_all() -> Node:
    """It leaves no ties, which a star that picks only some columns may."""
    query = parse("SELECT 1 ORDER BY ALL")
    assert query is not None
    return dict(query["modifiers"][0]["orders"][0]["expression"])


def _keeps_first_rows(node: Node) -> bool:
    return any(each["type"].startswith("LIMIT") or each.get("distinct_on_targets") for each in node["modifiers"])


def _shows_values(call: Node) -> bool:
    name = function_name(call)
    return not (name in _IGNORE_ORDER or _SUMMARIES.fullmatch(name) or call["distinct"])


def _keep_names(query: Node) -> None:
    """A column without AS is named by its text, which must not become that of a rewrite."""
    for select in nodes(query):
        for item in select.get("select_list", ()):
            parts = list(nodes(item))
            is_rewritten = any(
                part.get("class") == "WINDOW" or aggregates(part) or "modifiers" in part for part in parts
            )
            if is_rewritten and not item["alias"] and not any(part.get("class") == "STAR" for part in parts):
                item["alias"] = expression_text(item)


def _gives_an_order(node: Node) -> bool:
    """A sorted subquery, VALUES or an unnested list has an order, which DuckDB keeps and people rely on."""
    is_sorted = any(each["type"] == "ORDER_MODIFIER" for each in node.get("modifiers", ()))
    return is_sorted or node.get("type") in ("EXPRESSION_LIST", "TABLE_FUNCTION") or function_name(node) == "unnest"


def _follows_arrival(node: Node) -> bool:
    return bool(
        node.get("sample")
        or node.get("class") == "COLLATE"
        or node.get("type") in ("SHOW_REF", "RECURSIVE_CTE_NODE")
        or node.get("ref_type", "REGULAR") not in ("REGULAR", "NATURAL", "CROSS")
    )


def _names_given(query: Node) -> Iterator[str]:
    for node in nodes(query):
        yield from map(str.lower, [*node.get("column_name_alias", ()), *node.get("aliases", ())])
        if "class" in node:
            yield node["alias"].lower()


def _groups(node: Node) -> list[Node]:
    """Expressions that tell apart any two rows of a grouped query."""
    if "select_list" not in node:
        return []
    if node["aggregate_handling"] == "FORCE_AGGREGATES":
        plain = (
            each
            for each in node["select_list"]
            if not any(n.get("class") == "WINDOW" or aggregates(n) for n in nodes(each))
        )
        return [each for each in plain if each["class"] != "CONSTANT"]
    outputs = {str(number): each for number, each in enumerate(node["select_list"], 1)}
    return [outputs.get(each.get("literal", {}).get("text"), each) for each in node["group_expressions"]]


def _outputs(node: Node) -> list[Node]:
    """The positions of a query's columns, unless a star hides how many they are."""
    items = node.get("select_list", [])
    if any(part.get("class") == "STAR" or function_name(part) == "unnest" for part in nodes(items, into_queries=False)):
        return []
    return [expression(str(number)) for number in range(1, len(items) + 1)]
