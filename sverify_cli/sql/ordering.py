"""Making a view's rows independent of the order in which its input arrives, and so of the number of threads.

Each rewrite picks one of the answers that the query allows anyway. Where none can, the query `follows_arrival`:
it must run on one thread, over sorted copies of its tables.
"""

import re
from collections.abc import Iterator, Mapping, Set
from itertools import count

from sverify_cli.sql.statement import aggregates, function, needs_many_rows
from sverify_cli.sql.tree import (
    Node,
    arguments,
    copied,
    definitions,
    expands,
    expression,
    expression_text,
    function_name,
    integer,
    nodes,
    of_class,
    own_query,
    rewritten,
    unnamed,
)
from sverify_cli.words import quoted

WHOLE_ROW = "row(*COLUMNS(*))"
PLAIN_JOINS = ("REGULAR", "NATURAL", "CROSS")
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
# DuckDB plans an exact sum in some 10 ms, so a query with more of them adds each one's terms in sorted order instead.
_MOST_EXACT_SUMS = 50
_PICK_FROM_FRAME = {"first_value", "last_value", "nth_value"}

EXACT = "is_exact"  # An exact sum takes several aggregates, so its call is only marked until it is to be run.
SUMS = ("sum", "avg", "mean")
PARTS = ("whole", "upper", "lower")

# A float is cut into three integers, whose sums are exact in any order. Only the largest and the tiniest do not fit.
# CASE, AND and OR are slow, since DuckDB shares no work among their terms, so the common parts do without them.
# DuckDB's own average of decimals has a precision that running totals could not repeat. Ours is rounded once.
# Times have an average but no sum, so `term` stands in for them in the branch that is dropped.
MACROS = f"""
    CREATE TEMP MACRO exact$whole(x) AS TRY_CAST(trunc(x) * (abs(x) < 2 ** 62)::DOUBLE AS BIGINT);
    CREATE TEMP MACRO exact$upper(x) AS TRY_CAST(trunc((x - trunc(x)) * 2 ** 62) AS BIGINT);
    CREATE TEMP MACRO exact$lower(x) AS CASE WHEN abs(x) < 2 ** -10 THEN CASE WHEN abs(x) >= 2 ** -72
        THEN ((x * 2 ** 62 - trunc(x * 2 ** 62)) * 2 ** 62)::BIGINT END END;
    CREATE TEMP MACRO exact$misfit(x) AS (abs(x) >= 2 ** 62) <> ((abs(x) < 2 ** -72) <> (x = 0));
    CREATE TEMP MACRO exact$float(whole, upper, lower) AS CASE WHEN abs(whole) < 2 ** 60
        THEN (whole * {2**62} + upper + coalesce(lower, 0) / 2 ** 62) / 2 ** 62 ELSE whole + upper / 2 ** 62 END;
    CREATE TEMP MACRO exact$term(x) AS x, (x BIGINT) AS x,
        (x INTERVAL) AS 0, (x TIME) AS 0, (x DATE) AS 0, (x TIMESTAMP) AS 0, (x TIMESTAMPTZ) AS 0;
    CREATE TEMP MACRO exact$mean(total, n) AS CASE WHEN typeof(total) LIKE 'DECIMAL%'
        THEN replace(total::VARCHAR, '.', '')::DOUBLE / (n * 10 ** len(split_part(total::VARCHAR, '.', 2)))
        ELSE TRY_CAST(total AS DOUBLE) / n END"""

# The tree has no types, so DuckDB is left to drop the branches that do not apply.
_FLOATS = "coalesce(exact$float(whole, upper, lower) + coalesce(rest, 0), rest)"
_SUM = f"CASE WHEN typeof(plain) = 'DOUBLE' THEN cast_to_type({_FLOATS}, plain) ELSE plain END"
_AVERAGE = f"""CASE WHEN typeof(plain) <> 'DOUBLE' THEN plain
    ELSE cast_to_type(CASE WHEN typeof(total) = 'DOUBLE' THEN {_FLOATS} / n ELSE exact$mean(total, n) END, plain) END"""


class Ordered:
    """Ties are broken by all columns, which may not be to hand. Without `break_ties`, they too follow arrival."""

    def __init__(self, original: Node, columns: Set[str], *, break_ties: bool) -> None:
        self.query: Node = rewritten(_with_names(copied(original)), _expanded)
        self.follows_arrival = any(map(_follows_arrival, nodes(self.query)))
        self._columns = {*columns, *_names_given(self.query)}
        self._break_ties, self._numbers = break_ties, count()
        defined, queries = definitions(self.query), [node for node in nodes(self.query) if "modifiers" in node]
        for node, may_reorder in reversed([(node, not _reads_an_order(node, defined)) for node in queries]):
            self._rewrite(node, may_reorder)

    def _rewrite(self, node: Node, may_reorder: bool) -> None:
        own = [part for key, part in node.items() if key not in ("cte_map", "children", "left", "right")]
        windows = of_class("WINDOW", own, into_queries=False)
        totals = list(filter(aggregates, nodes(own, into_queries=False)))
        is_grouped, may_break = node.get("group_sets") or totals, may_reorder and self._break_ties
        rows = _groups(node) if is_grouped else self._whole_rows(node.get("from_table")) if windows else []

        in_pivots = set(map(id, nodes([each["aggregates"] for each in nodes(own) if each.get("type") == "PIVOT"])))
        # Aggregates that pick or list values share one order, or `first(a), first(b)` would make up a row.
        shown = [copied(each) for call in totals if may_reorder and _shows_values(call) for each in arguments(call)]
        has_few_sums = sum(function_name(call) in SUMS for call in totals) <= _MOST_EXACT_SUMS
        for call in reversed(totals):
            self._sort_input(call, shown, may_be_exact=has_few_sums and id(call) not in in_pivots)
        for call in reversed(windows):
            self._window(call, rows if may_break else [])
        if _keeps_first_rows(node):
            ties = _outputs(node) or (rows if is_grouped else [expression(WHOLE_ROW)])
            self._cut(node, ties if may_break else [])

    def _window(self, call: Node, ties: list[Node]) -> None:
        name = function_name(call)
        counts_rows = call["start"].endswith("_ROWS") or call["end"].endswith("_ROWS")
        if not function(name).is_aggregate and name not in _PICK_FROM_FRAME | _IGNORE_ORDER:
            self._break(call["arg_orders"] or call["orders"], ties)
            return
        if counts_rows:  # EXCLUDE GROUP and TIES depend on which rows tie, so there ties must stay unbroken.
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
        elif function(name).macro or call["schema"] or (_shows_values(call) and not shared):
            self.follows_arrival = True
        else:
            terms = shared if _shows_values(call) else arguments(call)
            own_order += [_ascending(each) for each in terms if each["class"] != "CONSTANT"]

    def _cut(self, node: Node, ties: list[Node]) -> None:
        orders: list[Node] = next((each["orders"] for each in node["modifiers"] if "orders" in each), [])
        stars = [order["expression"] for order in orders if order["expression"]["class"] == "STAR"]
        # ORDER BY ALL leaves no ties, which a star that picks only some columns may.
        if stars != [own_query("1 ORDER BY ALL")["modifiers"][0]["orders"][0]["expression"]]:
            self._break(orders, [] if stars else ties)

    def _whole_rows(self, source: Node | None) -> list[Node]:
        """A table's name stands for its whole row, unless a column has that name too."""
        if source is None or source["type"] == "EMPTY":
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
            orders += map(_ascending, ties)
        else:
            self.follows_arrival = True


def _ascending(value: Node) -> Node:
    return {"type": "ASCENDING", "null_order": "NULLS LAST", "expression": unnamed(copied(value))}


def _keeps_first_rows(node: Node) -> bool:
    return any(each["type"].startswith("LIMIT") or each.get("distinct_on_targets") for each in node["modifiers"])


def _shows_values(call: Node) -> bool:
    name = function_name(call)
    return not (name in _IGNORE_ORDER or _SUMMARIES.fullmatch(name) or call["distinct"])


def _with_names(query: Node) -> Node:
    """A column without AS is named by its text, which must not become that of a rewrite."""
    for item in (item for select in nodes(query) for item in select.get("select_list", ()) if not item["alias"]):
        if any(needs_many_rows(part) or "modifiers" in part for part in nodes(item)) and not of_class("STAR", item):
            item["alias"] = expression_text(item)
    return query


def _expanded(call: Node) -> Node | None:
    """The body of a macro such as `geomean`, so that the aggregates in it can be rewritten."""
    macro = aggregates(call) and function(function_name(call)).macro
    if not macro or call["filter"] or call["distinct"] or call["order_bys"]["orders"] or call["schema"]:
        return None
    given = dict(zip(macro[0], rewritten(arguments(call), _expanded), strict=False))
    return expression(macro[1], **given) | {"alias": call["alias"]}


def _reads_an_order(query: Node, defined: Mapping[int, Node]) -> bool:
    """In its own parts, or in the WITH queries that it reads."""
    read = [query]
    for tree in read:
        read += [each for node in nodes(tree) if (each := defined.get(id(node))) and id(each) not in map(id, read)]
    return any(_gives_an_order(node) for node in nodes(read) if node is not query)


def _gives_an_order(node: Node) -> bool:
    """A sorted subquery, VALUES or an unnested list has an order, which DuckDB keeps and people rely on."""
    is_sorted = any(each["type"] == "ORDER_MODIFIER" for each in node.get("modifiers", ()))
    return is_sorted or node.get("type") in ("EXPRESSION_LIST", "TABLE_FUNCTION") or function_name(node) == "unnest"


def _follows_arrival(node: Node) -> bool:
    return bool(
        node.get("sample")
        or node.get("class") == "COLLATE"
        or node.get("type") in ("SHOW_REF", "RECURSIVE_CTE_NODE")
        or node.get("ref_type", "REGULAR") not in PLAIN_JOINS
    )


def _names_given(query: Node) -> Iterator[str]:
    for node in nodes(query):
        yield from map(str.lower, [*node.get("column_name_alias", ()), *node.get("aliases", ())])
        if "class" in node:
            yield node["alias"].lower()


def _groups(node: Node) -> list[Node]:
    """Expressions that tell apart any two rows of a grouped query."""
    items = node.get("select_list", [])
    if node.get("aggregate_handling") == "FORCE_AGGREGATES":
        return [item for item in items if item["class"] != "CONSTANT" and not any(map(needs_many_rows, nodes(item)))]
    return [dict(enumerate(items, 1)).get(integer(each) or 0, each) for each in node.get("group_expressions", ())]


def _outputs(node: Node) -> list[Node]:
    """The positions of a query's columns, unless a star hides how many they are."""
    items = node.get("select_list", [])
    if any(map(expands, nodes(items, into_queries=False))):
        return []
    return [expression(str(number)) for number in range(1, len(items) + 1)]


def with_exact_sums(query: Node) -> Node:
    return dict(rewritten(query, lambda node: _spelled_out(node) if node.get(EXACT) else None))


def called(name: str, call: Node, value: Node | None = None) -> Node:
    """Another aggregate over the same rows in any order, and of the same values unless `value` is given."""
    other = call | {EXACT: False, "alias": "", "function_name": name, "qualified_name": {"path": [name]}}
    if "order_bys" in call:
        other["order_bys"] = call["order_bys"] | {"orders": []}
    return other | {"arguments": [{"name": "", "expression": value}]} if value else other


def of_float(sql: str, call: Node) -> Node:
    """An expression in which x is the value that `call` adds up."""
    return expression(sql, x=expression("TRY_CAST(x AS DOUBLE)", x=arguments(call)[0]))


def _spelled_out(marked: Node) -> Node:
    call = with_exact_sums(marked | {EXACT: False})
    rest, key = called("sum", call, of_float("x", call)), "filter_expr" if call["class"] == "WINDOW" else "filter"
    rest[key] = expression("exact$misfit(x) AND kept", x=of_float("x", call), kept=call[key] or expression("TRUE"))
    if call["class"] != "WINDOW":
        rest["order_bys"]["orders"] = [_ascending(of_float("x", call))]
    parts = {part: called("sum", call, of_float(f"exact${part}(x)", call)) for part in PARTS}
    total = called("sum", call, expression("exact$term(x)", x=arguments(call)[0]))
    parts |= {"plain": call, "total": total, "n": called("count", call), "rest": rest}
    return expression(_SUM if function_name(call) == "sum" else _AVERAGE, **parts) | {"alias": call["alias"]}
