"""Sums and averages that do not depend on the order of their terms.

Such a sum takes several aggregates, so a call is only marked `EXACT` until it is to be run.
"""

from sverify_cli.sql.tree import Node, arguments, ascending, expression, function_name, rewritten

EXACT = "is_exact"
SUMS = ("sum", "avg", "mean")
PARTS = ("whole", "upper", "lower")

# A float is cut into three integers, whose sums are exact in any order. Only the largest and the tiniest do not fit.
# CASE, AND and OR are slow, since DuckDB shares no work among their terms, so the common parts do without them.
# DuckDB's own average of decimals has a precision that running totals could not repeat. Ours is rounded once.
MACROS = f"""
    CREATE TEMP MACRO exact$whole(x) AS TRY_CAST(trunc(x) * (abs(x) < 2 ** 62)::DOUBLE AS BIGINT);
    CREATE TEMP MACRO exact$upper(x) AS TRY_CAST(trunc((x - trunc(x)) * 2 ** 62) AS BIGINT);
    CREATE TEMP MACRO exact$lower(x) AS CASE WHEN abs(x) < 2 ** -10 THEN CASE WHEN abs(x) >= 2 ** -72
        THEN ((x * 2 ** 62 - trunc(x * 2 ** 62)) * 2 ** 62)::BIGINT END END;
    CREATE TEMP MACRO exact$misfit(x) AS (abs(x) >= 2 ** 62) <> ((abs(x) < 2 ** -72) <> (x = 0));
    CREATE TEMP MACRO exact$float(whole, upper, lower) AS CASE WHEN abs(whole) < 2 ** 60
        THEN (whole * {2**62} + upper + coalesce(lower, 0) / 2 ** 62) / 2 ** 62 ELSE whole + upper / 2 ** 62 END;
    CREATE TEMP MACRO exact$mean(total, n) AS CASE WHEN typeof(total) LIKE 'DECIMAL%'
        THEN replace(total::VARCHAR, '.', '')::DOUBLE / (n * 10 ** len(split_part(total::VARCHAR, '.', 2)))
        ELSE TRY_CAST(total AS DOUBLE) / n END"""

# The tree has no types, so DuckDB is left to drop the branches that do not apply.
_FLOATS = "coalesce(exact$float(whole, upper, lower) + coalesce(rest, 0), rest)"
_SUM = f"CASE WHEN typeof(plain) = 'DOUBLE' THEN cast_to_type({_FLOATS}, plain) ELSE plain END"
_AVERAGE = f"""CASE WHEN typeof(plain) <> 'DOUBLE' THEN plain
    ELSE cast_to_type(CASE WHEN typeof(total) = 'DOUBLE' THEN {_FLOATS} / n ELSE exact$mean(total, n) END, plain) END"""


def with_exact_sums(query: Node) -> Node:
    return dict(rewritten(query, lambda node: _spelled_out(node) if node.get(EXACT) else None))


def called(function: str, call: Node, of: str = "") -> Node:
    """Another aggregate over the same rows, in any order. `of` is SQL for its value, in which x is that of `call`."""
    other = call | {EXACT: False, "alias": "", "function_name": function, "qualified_name": {"path": [function]}}
    if "order_bys" in call:
        other["order_bys"] = call["order_bys"] | {"orders": []}
    return other | {"arguments": [{"name": "", "expression": expression(of, x=_as_float(call))}]} if of else other


def _as_float(call: Node) -> Node:
    return expression("TRY_CAST(x AS DOUBLE)", x=arguments(call)[0])


def _spelled_out(marked: Node) -> Node:
    call = with_exact_sums(marked | {EXACT: False})
    rest, key = called("sum", call, "x"), "filter_expr" if call["class"] == "WINDOW" else "filter"
    rest[key] = expression("exact$misfit(x) AND kept", x=_as_float(call), kept=call[key] or expression("TRUE"))
    if call["class"] != "WINDOW":
        rest["order_bys"]["orders"] = [ascending(_as_float(call))]
    parts = {part: called("sum", call, f"exact${part}(x)") for part in PARTS}
    parts |= {"plain": call, "total": called("sum", call), "n": called("count", call), "rest": rest}
    return expression(_SUM if function_name(call) == "sum" else _AVERAGE, **parts) | {"alias": call["alias"]}
