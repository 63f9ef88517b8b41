"""Making a view's rows independent of the order in which its input arrives, and so of the number of threads.

Each rewrite picks one of the answers that the query allows anyway. Where none can, the query runs on one thread.
"""

from collections.abc import Iterator, Set
from copy import deepcopy
from dataclasses import dataclass
from itertools import count

from sverify_cli.sql.duckdb.functions import aggregates, is_aggregate, macro_of
from sverify_cli.sql.duckdb.tree import Node, arguments, become, expression, function_name, nodes
from sverify_cli.words import quoted

_IGNORE_ORDER = {
    *("approx_count_distinct", "bit_and", "bit_or", "bit_xor", "bitstring_agg", "bool_and", "bool_or", "count"),
    *("count_if", "count_star", "countif", "histogram", "histogram_exact", "mad", "max", "median", "min", "quantile"),
    *("quantile_cont", "quantile_disc", "regr_count", "percentile_cont", "percentile_disc"),
    *("cume_dist", "dense_rank", "percent_rank", "rank", "rank_dense"),
}
_SHOW_ORDER = {"any_value", "arbitrary", "array_agg", "first", "group_concat", "last", "list", "listagg", "string_agg"}
_PICK_FROM_FRAME = {"first_value", "last_value", "nth_value"}
_SUMS = {"sum": "", "avg": " / count_of", "mean": " / count_of"}

# A float is cut into three integers, whose sums are exact in any order. Only the largest and the tiniest do not fit.
_FITS = "coalesce(abs(x) < 2 ** 62 AND (x = 0 OR abs(x) >= 2 ** -72), TRUE)"
_PARTS = {
    "whole": "trunc(x)",
    "upper": "trunc((x - trunc(x)) * 2 ** 62)",
    "lower": "(x * 2 ** 62 - trunc(x * 2 ** 62)) * 2 ** 62",
}
_TOTAL = "coalesce(whole + (upper + lower / 2 ** 62) / 2 ** 62 + coalesce(rest, 0), rest)"


@dataclass(frozen=True)
class Ordered:
    query: Node
    needs_one_thread: bool


def ordered(original: Node, columns: Set[str], *, break_ties: bool) -> Ordered:
    """Ties are broken by all columns, which may not be to hand. Without that, they too need one thread."""
    query = deepcopy(original)
    for call in reversed([node for node in nodes(query) if aggregates(node) and macro_of(function_name(node))]):
        parameters, body = macro_of(function_name(call)) or ([], "")
        if not (call["filter"] or call["distinct"] or call["order_bys"]["orders"] or call["schema"]):
            become(call, expression(body, **dict(zip(parameters, arguments(call), strict=False))))
    rewrite = _Rewrite(query, columns, break_ties)
    for node in reversed([node for node in nodes(query) if "modifiers" in node]):
        rewrite.query(node)
    return Ordered(query, rewrite.needs_one_thread)


class _Rewrite:
    def __init__(self, query: Node, columns: Set[str], break_ties: bool) -> None:
        self._columns = {*columns, *_names_given(query)}
        self._break_ties = break_ties
        self._numbers = count()
        self._is_order_meant = any(_gives_an_order(node) for node in nodes(query) if node is not query)
        self.needs_one_thread = any(map(_follows_arrival, nodes(query)))

    def query(self, node: Node) -> None:
        own = [part for key, part in node.items() if key not in ("cte_map", "children", "left", "right")]
        calls = [call for call in nodes(own, into_queries=False) if call.get("class") == "WINDOW" or aggregates(call)]
        has_windows = any(call["class"] == "WINDOW" for call in calls)
        is_grouped = node.get("group_sets") or any(map(aggregates, calls))
        ties = (
            _groups(node)
            if is_grouped
            else self._whole_rows(node["from_table"])
            if has_windows and "from_table" in node
            else []
        )
        in_pivots = {
            id(part) for each in nodes(own) if each.get("type") == "PIVOT" for part in nodes(each["aggregates"])
        }
        for call in reversed(calls):
            if function_name(call) not in _IGNORE_ORDER:
                self._call(call, ties, may_wrap=id(call) not in in_pivots)
        self._cut(node, ties if is_grouped else [expression("row(*COLUMNS(*))")])

    def _call(self, call: Node, ties: list[Node], *, may_wrap: bool) -> None:
        name, is_window = function_name(call), call["class"] == "WINDOW"
        counts_rows = is_window and (call["start"].endswith("_ROWS") or call["end"].endswith("_ROWS"))
        by_position = is_window and not is_aggregate(name) and name not in _PICK_FROM_FRAME
        if counts_rows or by_position:
            self._break(call["arg_orders"] if by_position and call["arg_orders"] else call["orders"], ties)
        if by_position:
            return
        own_order = call["arg_orders"] if is_window else call["order_bys"]["orders"]
        if name in _SUMS and may_wrap and len(arguments(call)) == 1 and not (own_order or call["distinct"]):
            become(call, _exact_sum(call))
        elif macro_of(name) or call["schema"] or (name in _SHOW_ORDER | _PICK_FROM_FRAME and self._is_order_meant):
            self.needs_one_thread = True
        elif not (counts_rows and name in _SHOW_ORDER | _PICK_FROM_FRAME and not own_order):
            own_order += deepcopy(call["orders"]) if is_window and not own_order and not call["distinct"] else []
            own_order += [_ascending(each) for each in arguments(call) if each["class"] != "CONSTANT"]

    def _cut(self, node: Node, ties: list[Node]) -> None:
        """LIMIT and DISTINCT ON keep the first rows."""
        modifiers = node["modifiers"]
        if any(each["type"].startswith("LIMIT") or each.get("distinct_on_targets") for each in modifiers):
            orders: list[Node] = next((each["orders"] for each in modifiers if each["type"] == "ORDER_MODIFIER"), [])
            if not any(order["expression"]["class"] == "STAR" for order in orders):
                self._break(orders, _outputs(node) or ties)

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
        if orders and ties and self._break_ties and not self._is_order_meant:
            orders += map(_ascending, ties)
        else:
            self.needs_one_thread = True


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


def _ascending(value: Node) -> Node:
    return {"type": "ASCENDING", "null_order": "NULLS LAST", "expression": deepcopy(value) | {"alias": ""}}


def _exact_sum(call: Node) -> Node:
    """The tree has no types, so DuckDB is left to drop the branch that does not apply."""
    value = expression("TRY_CAST(x AS DOUBLE)", x=arguments(call)[0])
    filter_key = "filter_expr" if call["class"] == "WINDOW" else "filter"

    def over_same_rows(function: str, argument: str) -> Node:
        part = deepcopy(call) | {"alias": "", "function_name": function, "qualified_name": {"path": [function]}}
        return part | {"arguments": [{"name": "", "expression": expression(argument, x=value)}]}

    parts = {name: over_same_rows("sum", f"CASE WHEN {_FITS} THEN ({sql})::BIGINT END") for name, sql in _PARTS.items()}
    rest = over_same_rows("sum", "x")
    rest[filter_key] = expression(f"NOT {_FITS} AND kept", x=value, kept=call[filter_key] or expression("TRUE"))
    if call["class"] != "WINDOW":
        rest["order_bys"]["orders"] = [_ascending(value)]
    return expression(
        f"CASE WHEN typeof(total) = 'DOUBLE' THEN cast_to_type({_TOTAL}{_SUMS[function_name(call)]}, plain) "
        "ELSE plain END",
        total=over_same_rows("sum", "x") | {"arguments": call["arguments"]},
        plain=call,
        rest=rest,
        count_of=over_same_rows("count", "x"),
        **parts,
    )
