"""The conversions that DataFusion makes unasked, written out. Spark would make others."""

from collections.abc import Sequence
from datetime import time

import pyarrow as pa

from sverify_cli.rows.types import is_number
from sverify_cli.rules.export.terms import (
    MOST_DIGITS,
    NAN,
    Constant,
    Operand,
    Term,
    Untranslatable,
    digits_of,
    moment_of,
    plain_number,
    types_of,
)
from sverify_cli.sql.datafusion.engine import DataFusion, Optimiser, sql_errors
from sverify_cli.sql.errors import SqlError

_SCALE_OF_FLOATS = 15  # DataFusion compares a float with a decimal as a decimal of this scale.
_DIGITS_EXACT_IN_FLOAT64 = 15
_EXACT_IN_FLOAT32 = 2**24


def is_exact(kind: pa.DataType) -> bool:
    """Whether it is a whole or a decimal number."""
    return is_number(kind) and not pa.types.is_floating(kind)


def alike(operands: Sequence[Operand], *, are_compared: bool) -> list[Term]:
    """The operands in the one type in which they meet."""
    known = [operand for operand in operands if operand.kind != pa.null()]
    if not known:
        raise Untranslatable("NULL with nothing to give it a type")
    terms = _converted(known, are_compared=are_compared)
    if terms is None:
        raise Untranslatable(f"{types_of(*known)} {'in a comparison' if are_compared else 'as a result of CASE'}")
    kind, remaining = terms[0].kind, iter(terms)
    return [Term("NULL", kind) if operand.kind == pa.null() else next(remaining) for operand in operands]


def _converted(operands: list[Operand], *, are_compared: bool) -> list[Term] | None:
    kinds = {operand.kind for operand in operands}
    if kinds in ({pa.string()}, {pa.bool_()}, {pa.date32()}):
        return [Term(operand.sql, operand.kind) for operand in operands]
    if all(map(pa.types.is_signed_integer, kinds)):
        return [Term(operand.sql, pa.int64()) for operand in operands]
    if all(map(is_number, kinds)):
        if any(map(pa.types.is_decimal, kinds)) or all(map(is_exact, kinds)):
            return _as_decimals(operands)
        return _as_floats(operands, are_compared=are_compared)
    varying = {operand.kind for operand in operands if isinstance(operand, Term)}
    if len(varying) != 1 or not ((kind := varying.pop()) == pa.date32() or pa.types.is_timestamp(kind)):
        return None
    if not are_compared and kinds != {kind}:
        return None
    return [each if isinstance(each, Term) else _as_time(each, kind, is_compared=are_compared) for each in operands]


def _as_floats(operands: list[Operand], *, are_compared: bool) -> list[Term] | None:
    kind = pa.float64() if any(operand.kind == pa.float64() for operand in operands) else pa.float32()
    if kind == pa.float32() and not all(map(_fits_float32, operands)):
        return None
    # deltalake sorts a NaN that has its sign bit set, as that of 0 / 0 has, below every number.
    return [
        Term(f"nanvl({as_double(each)}, {NAN})" if are_compared and _may_be_nan(each) else as_double(each), kind)
        for each in operands
    ]


def _may_be_nan(operand: Operand) -> bool:
    return isinstance(operand, Term) and pa.types.is_floating(operand.kind)


def _fits_float32(operand: Operand) -> bool:
    is_small = isinstance(operand, Constant) and abs(operand.value.as_py()) <= _EXACT_IN_FLOAT32
    return operand.kind == pa.float32() or is_small


def as_double(operand: Operand) -> str:
    """A number as the nearest float64."""
    if pa.types.is_decimal(operand.kind) and sum(digits_of(operand)) > _DIGITS_EXACT_IN_FLOAT64:
        raise Untranslatable("a decimal of over 15 digits as a float, which the engines round differently")
    if isinstance(operand, Constant):
        return Constant(pa.scalar(float(operand.value.as_py()))).sql
    return operand.sql if operand.kind == pa.float64() else f"CAST({operand.sql} AS DOUBLE)"


def _as_decimals(operands: list[Operand]) -> list[Term] | None:
    if any(map(_may_be_nan, operands)):
        return None
    scale = max(_SCALE_OF_FLOATS, *(getattr(operand.kind, "scale", 0) for operand in operands))
    exact = [
        _cast(each, f"Decimal128({MOST_DIGITS}, {scale})")
        if isinstance(each, Constant) and not is_exact(each.kind)
        else each
        for each in operands
    ]
    whole, fraction = map(max, zip(*map(digits_of, exact), strict=True))
    return [as_decimal(each, decimal_type(whole, fraction)) for each in exact]


def decimal_type(whole: int, fraction: int) -> pa.DataType:
    """The type with this many digits before the point and after it."""
    if whole + fraction > MOST_DIGITS:
        raise Untranslatable(f"a decimal that may need over {MOST_DIGITS} digits, which Spark would round")
    return pa.decimal128(max(whole + fraction, 1), fraction)


def as_decimal(operand: Operand, kind: pa.DataType | None = None) -> Term:
    """An exact number in a decimal type that holds it: by default, the narrowest."""
    kind = kind or decimal_type(*digits_of(operand))
    if isinstance(operand, Term) and operand.kind == kind:
        return operand
    sql = operand.sql if isinstance(operand, Term) else f"'{plain_number(operand)}'"
    return Term(f"CAST({sql} AS DECIMAL({kind.precision}, {kind.scale}))", kind)


def _as_time(constant: Constant, kind: pa.DataType, *, is_compared: bool) -> Term:
    zone = getattr(kind, "tz", None)
    if constant.kind == pa.string():
        constant = _cast(constant, "Date32" if kind == pa.date32() else "Timestamp(ns)")
    is_time = constant.kind == pa.date32() or pa.types.is_timestamp(constant.kind)
    if is_time and getattr(constant.kind, "tz", None) in (None, zone):
        moment = moment_of(constant)
        if kind == pa.date32() and moment.time() == time.min:
            return Term(f"DATE '{moment.date()}'", kind)
        # The engines share no literal for a timestamp, but both give a text the type that it is compared with.
        if kind != pa.date32() and is_compared:
            return Term(f"'{moment.isoformat()}{'Z' if zone else ''}'", kind)
    raise Untranslatable(f"a constant of the type {types_of(constant)} beside {types_of(Term('', kind))}")


def _cast(constant: Constant, arrow_type: str) -> Constant:
    return evaluated(f"arrow_cast(value, '{arrow_type}')", pa.record_batch({"value": pa.repeat(constant.value, 1)}))


def evaluated(sql: str, row: pa.RecordBatch | None = None, optimiser: Optimiser | None = None) -> Constant:
    """What our engine makes of an expression, on no columns or on those of one row."""
    engine = DataFusion(optimiser or Optimiser(simplifies=True))
    if row is not None:
        engine.add_rows("one", row.schema, [row])
    try:
        with sql_errors(""):
            return Constant(next(engine.run(f"SELECT {sql}{'' if row is None else ' FROM one'}")).column(0)[0])
    except SqlError as error:
        raise Untranslatable(f"a constant that cannot be evaluated{str(error).rstrip('.')}") from None
