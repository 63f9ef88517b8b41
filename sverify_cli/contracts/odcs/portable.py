"""Conditions that mean in DuckDB, and in most SQL, what they mean in DataFusion. They are known by a list."""

import re

import pyarrow as pa
from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError

from sverify_cli.rows.types import find_column

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In)
_NUMBERS = {"whole", "decimal", "float"}
_COMPARABLE = (_NUMBERS, {"float", "fraction"}, {"whole", "decimal", "fraction"}, {"text", "day"}, {"date", "day"})


class _Differs(Exception):
    pass


def portable(condition: str, schema: pa.Schema) -> str | None:
    """The condition with its columns in quotes, or None if another engine may read it otherwise."""
    try:
        tree = parse_one(condition, read="postgres")
        return tree.sql("duckdb", comments=False) if _kind(tree, schema) == "truth" else None
    except (SqlglotError, RecursionError, _Differs):
        return None


def _kind(node: object, schema: pa.Schema) -> str:
    match node:
        case exp.Column(table="") if name := find_column(node.name, schema.names):
            node.set("this", exp.to_identifier(name, quoted=True))
            return _column_kind(schema.field(name).type)
        case exp.Literal(is_string=True) if not re.search(r"[\\{]", node.name):
            return "day" if re.fullmatch(r"\d{4}-\d\d-\d\d", node.name) else "text"
        case exp.Literal(is_string=False) if re.fullmatch(r"\d{1,15}|\d{1,9}\.\d{1,6}", node.name):
            return "fraction" if "." in node.name else "whole"
        case exp.Boolean():
            return "truth"
        case exp.Cast() if node.to.is_type("date") and _kind(node.this, schema) == "day":
            return "date"
        case exp.Is() if isinstance(node.expression, exp.Null) and isinstance(node.this, exp.Column):
            _kind(node.this, schema)
            return "truth"
        case exp.Expression():
            return _result_kind(node, {_kind(child, schema) for child in node.iter_expressions()})
    raise _Differs


def _result_kind(node: exp.Expression, operands: set[str]) -> str:
    if isinstance(node, exp.Paren) or (isinstance(node, exp.Neg | exp.Abs) and operands <= {*_NUMBERS, "fraction"}):
        return operands.pop()
    if isinstance(node, exp.And | exp.Or | exp.Not) and operands == {"truth"}:
        return "truth"
    if isinstance(node, _COMPARISONS) and any(operands <= kinds for kinds in _COMPARABLE):
        return "truth"
    if isinstance(node, exp.Like) and operands <= {"text", "day"}:
        return "truth"
    if isinstance(node, exp.Length) and operands == {"text"} and not node.args.get("binary"):
        return "whole"
    raise _Differs


def _column_kind(kind: pa.DataType) -> str:
    if pa.types.is_signed_integer(kind):
        return "whole"
    if pa.types.is_decimal(kind):
        return "decimal"
    return {pa.float64(): "float", pa.string(): "text", pa.date32(): "date", pa.bool_(): "truth"}.get(kind, "other")
