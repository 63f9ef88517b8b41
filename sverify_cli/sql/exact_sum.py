"""Sums of floats that do not depend on the order of their terms.

Such a sum is a large expression, slow to copy and to bind. So a call is only marked `EXACT`, until it is to be run.
"""

from sverify_cli.sql.tree import Node, arguments, ascending, expression, function_name, rewritten

EXACT = "is_exact"
SUMS = ("sum", "avg", "mean")

# A float is cut into three integers, whose sums are exact in any order. Only the largest and the tiniest do not fit.
# CASE, AND and OR are slow, since DuckDB shares no work among their terms, so the common parts do without them.
PARTS = {
    "whole": "TRY_CAST(trunc(x) * (abs(x) < 2 ** 62)::DOUBLE AS BIGINT)",
    "upper": "TRY_CAST(trunc((x - trunc(x)) * 2 ** 62) AS BIGINT)",
    "lower": """CASE WHEN abs(x) < 2 ** -10 THEN
        CASE WHEN abs(x) >= 2 ** -72 THEN ((x * 2 ** 62 - trunc(x * 2 ** 62)) * 2 ** 62)::BIGINT END END""",
}
IS_MISFIT = "((abs(x) >= 2 ** 62) <> ((abs(x) < 2 ** -72) <> (x = 0)))"
FROM_PARTS = f"""CASE WHEN abs(whole) < 2 ** 60
    THEN (whole * {2**62} + upper + coalesce(lower, 0) / 2 ** 62) / 2 ** 62 ELSE whole + upper / 2 ** 62 END"""


def with_exact_sums(query: Node) -> Node:
    return dict(rewritten(query, _spelled_out))


def called(function: str, call: Node, value: Node | None = None) -> Node:
    """Another aggregate over the same rows in any order, and of the same values unless `value` is given."""
    other = _unmarked(call) | {"alias": "", "function_name": function, "qualified_name": {"path": [function]}}
    if "order_bys" in call:
        other["order_bys"] = call["order_bys"] | {"orders": []}
    return other | {"arguments": [{"name": "", "expression": value}]} if value else other


def sum_of(sql: str, call: Node) -> Node:
    """The sum, over the same rows as `call`, of an expression in which x is its value."""
    return called("sum", call, expression(sql, x=_as_float(call)))


def _unmarked(call: Node) -> Node:
    return {key: part for key, part in call.items() if key != EXACT}


def _as_float(call: Node) -> Node:
    return expression("TRY_CAST(x AS DOUBLE)", x=arguments(call)[0])


def _spelled_out(marked: Node) -> Node | None:
    """The tree has no types, so DuckDB is left to drop the branch that does not apply."""
    if EXACT not in marked:
        return None
    call = with_exact_sums(_unmarked(marked))
    rest, filter_key = sum_of("x", call), "filter_expr" if call["class"] == "WINDOW" else "filter"
    rest[filter_key] = expression(
        f"{IS_MISFIT} AND kept", x=_as_float(call), kept=call[filter_key] or expression("TRUE")
    )
    if call["class"] != "WINDOW":
        rest["order_bys"]["orders"] = [ascending(_as_float(call))]
    exact = f"coalesce({FROM_PARTS} + coalesce(rest, 0), rest)" + ("" if function_name(call) == "sum" else " / n")
    return expression(
        f"CASE WHEN typeof(total) = 'DOUBLE' THEN cast_to_type({exact}, plain) ELSE plain END",
        total=called("sum", call),
        plain=call,
        rest=rest,
        n=called("count", call),
        **{name: sum_of(sql, call) for name, sql in PARTS.items()},
    ) | {"alias": call["alias"]}
