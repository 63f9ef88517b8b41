"""The queries that DataFusion 55 answers wrongly and no repair puts right. Each is refused with a way around."""

from collections.abc import Set

from sqlglot import exp

from sverify_cli.sql.datafusion.constructs import is_in_expression
from sverify_cli.sql.datafusion.tree import Node, function_name, outside, own_nodes, text_constant
from sverify_cli.sql.datafusion.types import Types

LOST_KEY = "in this outer join the engine would lose the key of USING or NATURAL. Join with ON"


def fault_in(node: Node, types: Types, aggregates: Set[str]) -> str | None:
    if isinstance(node, exp.Except | exp.Intersect) and not node.args["distinct"]:
        return (
            "the engine miscounts duplicates in EXCEPT ALL and INTERSECT ALL. "
            "Leave out ALL, or number the copies with row_number() on both sides"
        )
    if isinstance(node, exp.Join) and node.side in ("RIGHT", "FULL") and (node.args.get("using") or node.method):
        return LOST_KEY
    if function_name(node) in ("to_char", "date_format") and "%" not in (text_constant(node.expressions[-1]) or "%"):
        return (
            "the engine would print this format as it stands. Write it with strftime's codes, as in '%Y-%m'. "
            "A view with `-- engine: duckdb` has strftime itself"
        )
    if is_in_expression(node):
        return _subquery_fault(node, aggregates, is_correlated=types.of_query(node) is None)
    return None


def _subquery_fault(query: Node, aggregates: Set[str], *, is_correlated: bool) -> str | None:
    test, inner = outside(query), query.unnest()
    if isinstance(query.find_ancestor(exp.Join, exp.Select), exp.Join) and (
        is_correlated or isinstance(test, exp.Any | exp.All)
    ):
        return "the engine misplaces a subquery like this in ON. Move it to WHERE, or into FROM"
    if isinstance(test, exp.In) and query.arg_key == "query" and _mishandles_nulls(test, is_correlated=is_correlated):
        return "the engine would mishandle NULLs in this IN (SELECT ...). Write it as a join, or with NOT EXISTS"
    if not is_correlated or not isinstance(test, exp.In | exp.Exists | exp.Any | exp.All):
        return None
    totals = set() if inner.args.get("group") else aggregates & set(map(function_name, own_nodes(inner)))
    shows_no_rows = "count" in totals or (totals and any(map(_may_replace_null, own_nodes(inner.expressions[0]))))
    if inner.args.get("offset") or (totals and isinstance(test, exp.Exists)) or shows_no_rows:
        return "the engine loses rows of a correlated subquery that has OFFSET or a total. Write it as a join"
    return None


def _may_replace_null(node: Node) -> bool:
    is_test = isinstance(node, exp.Case | exp.Is | exp.NullSafeEQ | exp.NullSafeNEQ)
    return is_test or function_name(node) in ("greatest", "least", "concat", "concat_ws", "nvl2", "make_array")


def _mishandles_nulls(test: Node, *, is_correlated: bool) -> bool:
    """It gives FALSE for NULL, which is harmless only where the two act alike. A plain NOT IN has a way of its own."""
    steps = []
    while isinstance(above := outside(test), exp.Connector | exp.Not):
        steps.append(type(test := above))
    in_filter = isinstance(above, exp.Where | exp.Having | exp.Join | exp.Qualify)
    if steps.count(exp.Not) % 2:
        return is_correlated or not in_filter or steps[0] is not exp.Not or not set(steps[1:]) <= {exp.And}
    return not in_filter and not (isinstance(above, exp.If) and above.this.unnest() is test)
