"""Arithmetic. Whole numbers go through decimals: deltalake wraps them around, and Spark divides them as floats."""

import pyarrow as pa

from sverify_cli.rows.types import is_number
from sverify_cli.rules.export.coercion import as_decimal, as_double, decimal_type, is_exact
from sverify_cli.rules.export.terms import Constant, Operand, Term, Untranslatable, require, types_of


def calculated(sign: str, left: Operand, right: Operand, kind: pa.DataType, *, divides_by_column: bool) -> Term:
    """`kind` is the type that our engine gives the result."""
    require(is_number, sign, left, right)
    if kind == pa.int64():
        return Term(_on_integers(sign, left, right), kind)
    if kind == pa.float64() and sign != "%":
        if sign != "/" or (isinstance(right, Constant) and right.value.as_py()):
            return Term(f"({as_double(left)} {sign} {as_double(right)})", kind)
        # Spark does not divide by zero. A computed float may be the zero that has a sign, and a column's is not.
        if divides_by_column or is_exact(right.kind):
            above, below = as_double(left), as_double(right)
            by_zero = f"{above} * CAST('Infinity' AS DOUBLE)"
            return Term(f"CASE WHEN {below} = 0e0 THEN {by_zero} ELSE {above} / {below} END", kind)
    if pa.types.is_decimal(kind) and sign in "+-*":
        require(is_exact, sign, left, right)
        if (result := _on_decimals(sign, as_decimal(left), as_decimal(right))).kind.scale == kind.scale:
            return result
    raise Untranslatable(f"{sign} on {types_of(left, right)}")


def _on_integers(sign: str, left: Operand, right: Operand) -> str:
    require(pa.types.is_signed_integer, sign, left, right)
    first, second = as_decimal(left).sql, as_decimal(right).sql
    exact = f"({first} - {first} % {second}) / {second}" if sign == "/" else f"{first} {sign} {second}"
    return f"CAST({exact} AS BIGINT)"


def _on_decimals(sign: str, left: Term, right: Term) -> Term:
    wholes = [term.kind.precision - term.kind.scale for term in (left, right)]
    combine = sum if sign == "*" else max
    kind = decimal_type(combine(wholes) + 1, combine([left.kind.scale, right.kind.scale]))
    return Term(f"({left.sql} {sign} {right.sql})", kind)


def signed(function: str, operand: Operand) -> Term:
    """`-` or `abs`."""
    require(lambda kind: is_number(kind) and kind != pa.uint64(), function, operand)
    if pa.types.is_integer(operand.kind):
        return Term(f"CAST({function}({as_decimal(operand).sql}) AS BIGINT)", pa.int64())
    if getattr(operand.kind, "precision", 0) > 34:
        raise Untranslatable(f"{function} on a decimal of over 34 digits, which some releases of Spark round")
    return Term(f"({function}({operand.sql}))", operand.kind)
