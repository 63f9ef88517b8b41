"""Repairs of arithmetic."""

import re

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.functions import CHECKED, canonical_name, checked_name
from sverify_cli.sql.datafusion.repairs.repair import Facts, Repair
from sverify_cli.sql.datafusion.tree import Node, built, function_name, outside

_ARITHMETIC: dict[type, str] = {exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply"}
_CALCULATIONS = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg)
_RANKS = {"row_number", "rank", "dense_rank", "ntile"}
_RANK_TYPES = (pa.uint64(), pa.decimal128(20, 0))  # The second is where a rank and an integer meet.


def checked_arithmetic(node: Node, facts: Facts) -> Repair | None:
    """The engine wraps around on overflow, and below zero for the unsigned numbers that rank() gives."""
    if type(node) not in _ARITHMETIC or node.find_ancestor(exp.Limit, exp.Offset, exp.WindowSpec):
        return None
    if not all(facts.is_of(each, pa.types.is_integer) for each in (node, node.this, node.expression)):
        return None
    if facts.types.of(node) == pa.uint64() and _is_rank(node, facts) and _is_only_tested(node):
        function = checked_name(_ARITHMETIC[type(node)], pa.int64())
        return Repair(built(f"{function}(CAST(x AS BIGINT), CAST(y AS BIGINT))", x=node.this, y=node.expression))
    function = checked_name(_ARITHMETIC[type(node)], facts.types.of(node))
    return Repair(built(f"{function}(x, y)", x=node.this, y=node.expression))


def checked_sum(node: Node, facts: Facts) -> Repair | None:
    call = node
    while isinstance(call, exp.Window | exp.Filter):
        call = call.this
    if function_name(call) != "sum" or (isinstance(node.parent, exp.Window | exp.Filter) and node.arg_key == "this"):
        return None
    if facts.types.of(node) != pa.int64():
        return None
    widened = node.copy()
    (term,) = next(
        each for each in widened.find_all(exp.Anonymous, bfs=False) if function_name(each) == "sum"
    ).expressions
    term = term.expressions[0] if isinstance(term, exp.Distinct) else term
    term.replace(built("x + CAST(0 AS DECIMAL(20, 0))", x=term))
    return Repair(built("CAST(x AS BIGINT)", x=widened))


def rank_division(node: Node, facts: Facts) -> Repair | None:
    """An unsigned rank and an integer meet in a decimal, which does not divide as whole numbers do."""
    if not isinstance(node, exp.Div) or not facts.is_of(node, pa.types.is_decimal):
        return None
    leaves = [each for each in node.dfs(prune=_is_leaf) if _is_leaf(each)]
    if all(_is_rank(each, facts) or facts.is_of(each, pa.types.is_signed_integer) for each in leaves):
        fixed = built("CAST(x AS BIGINT) / CAST(y AS BIGINT)", x=node.this, y=node.expression)
        return Repair(fixed, "Cast the rank to BIGINT before dividing it")
    return None


def computed_float(node: Node, facts: Facts) -> Repair | None:
    """The engine tells a computed -0.0 from 0.0 in IN, and sorts the NaN of 0 / 0 below every number."""
    if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal) and re.fullmatch(r"0*\.0*", node.this.name):
        return Repair(node.this.copy())
    is_computed = isinstance(node, (exp.Cast, *_CALCULATIONS)) or function_name(node) in facts.engine.scalar_functions
    if not is_computed or isinstance(outside(node), _CALCULATIONS) or not node.find(exp.Column):
        return None
    kind = facts.types.of(node)
    is_float = kind in (pa.float32(), pa.float64())
    return Repair(built(f"{canonical_name(kind)}(x)", x=node)) if is_float else None


def _is_rank(node: Node, facts: Facts) -> bool:
    """A rank, or what is computed from one: nothing else has these types, unless a table does."""
    if isinstance(node, exp.Window) and function_name(node.this) in _RANKS:
        return True
    if not any(function_name(each) in _RANKS for each in node.root().find_all(exp.Anonymous)):
        return False
    if facts.stored_types.isdisjoint(_RANK_TYPES):
        return facts.types.of(node) in _RANK_TYPES
    return isinstance(node, exp.Column) and node.name not in facts.columns and facts.types.of(node) == pa.uint64()


def _is_only_tested(node: Node) -> bool:
    """Its type then reaches no column of the result."""
    while isinstance(above := outside(node), _CALCULATIONS) or function_name(above) == "abs":
        assert above is not None
        node = above
    return isinstance(above, exp.Predicate)


def _is_leaf(node: Node) -> bool:
    return not isinstance(node, (exp.Paren, *_CALCULATIONS)) and not function_name(node).startswith(CHECKED)
