"""Sums of floats that do not depend on the order of their terms."""

from sverify_cli.sql.tree import Node, arguments, ascending, copied, expression, function_name

SUMS = {"sum": "", "avg": " / count_of", "mean": " / count_of"}

# A float is cut into three integers, whose sums are exact in any order. Only the largest and the tiniest do not fit.
# CASE, AND and OR are slow, since DuckDB shares no work among their terms, so the common parts do without them.
_MISFITS = "(abs(x) >= 2 ** 62) <> ((abs(x) < 2 ** -72) <> (x = 0))"
_PARTS = {
    "whole": "TRY_CAST(trunc(x) * (abs(x) < 2 ** 62)::DOUBLE AS BIGINT)",
    "upper": "TRY_CAST(trunc((x - trunc(x)) * 2 ** 62) AS BIGINT)",
    "lower": """CASE WHEN abs(x) < 2 ** -10 THEN
        CASE WHEN abs(x) >= 2 ** -72 THEN ((x * 2 ** 62 - trunc(x * 2 ** 62)) * 2 ** 62)::BIGINT END END""",
}
_FITTING = f"""CASE WHEN abs(whole) < 2 ** 60 THEN (whole * {2**62} + upper + coalesce(lower, 0) / 2 ** 62) / 2 ** 62
    ELSE whole + upper / 2 ** 62 END"""
_TOTAL = f"coalesce({_FITTING} + coalesce(rest, 0), rest)"
_IS_OF_FLOATS = "typeof(total) = 'DOUBLE'"


def float_test(node: Node) -> Node | None:
    """If this is an `exact_sum`, the call by whose type it chooses between its two branches."""
    checks = node.get("case_checks", ())
    test = checks[0]["when_expr"] if len(checks) == 1 else {}
    if function_name(test.get("left", {})) != "typeof":
        return None
    total = arguments(test["left"])[0]
    return total if function_name(total) == "sum" and test == expression(_IS_OF_FLOATS, total=total) else None


def exact_sum(call: Node) -> Node:
    """The tree has no types, so DuckDB is left to drop the branch that does not apply."""
    value = expression("TRY_CAST(x AS DOUBLE)", x=arguments(call)[0])
    filter_key = "filter_expr" if call["class"] == "WINDOW" else "filter"

    def over_same_rows(function: str, argument: str) -> Node:
        part = copied(call) | {"alias": "", "function_name": function, "qualified_name": {"path": [function]}}
        return part | {"arguments": [{"name": "", "expression": expression(argument, x=value)}]}

    parts = {name: over_same_rows("sum", sql) for name, sql in _PARTS.items()}
    rest = over_same_rows("sum", "x")
    rest[filter_key] = expression(f"({_MISFITS}) AND kept", x=value, kept=call[filter_key] or expression("TRUE"))
    if call["class"] != "WINDOW":
        rest["order_bys"]["orders"] = [ascending(value)]
    return expression(
        f"CASE WHEN {_IS_OF_FLOATS} THEN cast_to_type({_TOTAL}{SUMS[function_name(call)]}, plain) ELSE plain END",
        total=over_same_rows("sum", "x") | {"arguments": call["arguments"]},
        plain=call,
        rest=rest,
        count_of=over_same_rows("count", "x"),
        **parts,
    )
