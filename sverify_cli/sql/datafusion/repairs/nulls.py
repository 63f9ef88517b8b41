"""Repairs of the expressions that deal with NULL."""

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.constructs import COMPARISONS, is_constant_test, is_in_expression
from sverify_cli.sql.datafusion.repairs.repair import Facts, Repair
from sverify_cli.sql.datafusion.tree import Node, as_sql, built, function_name, outside, parse, text_constant
from sverify_cli.sql.errors import SqlError

_SQL_TYPES = {pa.int64(): "BIGINT", pa.float64(): "DOUBLE", pa.date32(): "DATE", pa.bool_(): "BOOLEAN"}
_MOST_NODES = 30_000  # A repair may write an operand twice, so nesting could grow without bound.


def coalesce(node: Node, facts: Facts) -> Repair | None:
    if function_name(node) not in ("coalesce", "ifnull", "nvl") or not node.expressions:
        return None
    if sum(1 for _ in node.walk()) > _MOST_NODES:
        raise SqlError("coalesce is nested too deeply in its own first argument. Flatten it.")
    # CASE would make text of a number where a quoted one stands beside it.
    others = {facts.types.of(each) for each in node.expressions if text_constant(each) is None} - {pa.null()}
    kind = _SQL_TYPES.get(facts.types.of(node)) or (_SQL_TYPES.get(*others) if len(others) == 1 else None)
    *firsts, last = (
        built(f"CAST(x AS {kind})", x=each) if kind and text_constant(each) is not None else exp.Paren(this=each.copy())
        for each in node.expressions
    )
    branches = [exp.If(this=built("x IS NOT NULL", x=each), true=each) for each in firsts]
    return Repair(exp.Case(ifs=branches, default=last) if branches else last)


def null_safe_key(node: Node, facts: Facts) -> Repair | None:
    """A join has one treatment of NULLs for all its keys, and the optimiser moves keys between joins."""
    if not isinstance(node, exp.NullSafeEQ) or not (node.this.find(exp.Column) and node.expression.find(exp.Column)):
        return None
    if not any(isinstance(each, exp.Join) or is_in_expression(each) for each in node.root().walk()):
        return None
    # Lists are equal if their NULLs are, and can still be the key of a join.
    is_plain = facts.is_of(node.this, lambda kind: kind == facts.types.of(node.expression) and not kind.num_fields)
    form = "make_array(x) = make_array(y)" if is_plain else "NOT (x IS DISTINCT FROM y)"
    bracketed = distinct_from(node, facts)
    return Repair(built(form, x=node.this, y=node.expression), bracketed.respelling if bracketed else None)


def distinct_from(node: Node, facts: Facts) -> Repair | None:
    """The engine takes all that follows for the right-hand side."""
    if not isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ):
        return None
    whole: Node = node
    is_followed = False
    while isinstance(whole.parent, exp.Connector | exp.Not | exp.Predicate):
        is_followed |= whole.arg_key == "this" and not isinstance(whole.parent, exp.Not)
        whole = whole.parent
    return Repair(exp.Paren(this=node.copy()), "Put IS DISTINCT FROM in brackets") if is_followed else None


def any_of_list(node: Node, facts: Facts) -> Repair | None:
    """The engine gives FALSE where a NULL in the list leaves it unknown."""
    if not isinstance(node, COMPARISONS) or not isinstance(node.expression, exp.Any) or node.find(exp.Query):
        return None
    fixed = built(
        "x OR CASE WHEN array_position(y, NULL) IS NOT NULL THEN NULL ELSE FALSE END",
        x=node,
        y=node.expression.this,
    )
    return Repair(fixed, "Write ANY as comparisons joined by OR")


def constant_in_subquery(node: Node, facts: Facts) -> Repair | None:
    """With no column to join on, the engine's NOT IN overlooks NULLs."""
    if not isinstance(node, exp.In) or not is_constant_test(node) or not isinstance(outside(node), exp.Not):
        return None
    equal = f"v = ({as_sql(node.this)})"
    answer = f"CASE WHEN bool_or({equal}) THEN TRUE WHEN count({equal}) = count(*) THEN FALSE END"
    fixed = parse(f"(SELECT {answer} FROM {as_sql(node.args['query'])} AS listed(v))")
    return Repair(fixed, "Write NOT IN (SELECT ...) with NOT EXISTS") if fixed else None
