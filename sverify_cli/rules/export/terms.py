"""The pieces of a translation: names, constants, and SQL with its type."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pyarrow as pa

from sverify_cli.rows.types import type_name

NAN = "CAST('NaN' AS DOUBLE)"
MOST_DIGITS = 38
# Only Spark reads backslash escapes and `${name}`, and its releases disagree about a doubled quote.
_UNQUOTABLE = re.compile(r"(['\\\x00-\x1f]|\$(?=\{))")

Kinds = Callable[[pa.DataType], bool]


class Untranslatable(Exception):
    """The message completes "it uses ..."."""


@dataclass(frozen=True)
class Term:
    """SQL that can be an operand as it stands."""

    sql: str
    kind: pa.DataType


@dataclass(frozen=True)
class Constant:
    """A value that our own engine has worked out. How it is written depends on what it stands beside."""

    value: pa.Scalar

    @property
    def kind(self) -> pa.DataType:
        """Its type."""
        return self.value.type if self.value.is_valid else pa.null()

    @property
    def sql(self) -> str:
        """It as a literal of its own type."""
        kind = self.kind
        if kind == pa.null():
            return "NULL"
        if kind == pa.bool_() or pa.types.is_signed_integer(kind):
            return str(self.value.as_py()).upper()
        if pa.types.is_floating(kind):
            return _double(self.value.as_py())
        if kind == pa.string():
            return text(self.value.as_py())
        if kind == pa.date32():
            return f"DATE '{moment_of(self).date()}'"
        raise Untranslatable(f"a constant of the type {kind} in this place")


Operand = Term | Constant


def name(column: str) -> str:
    """A column's name, always quoted: the engines reserve different words. To Spark, double quotes make a text."""
    return "`" + column.replace("`", "``") + "`"


def text(value: str) -> str:
    """A text constant, with a call of `chr` for each character that cannot stand between quotes."""
    pieces = [
        f"chr({ord(piece)})" if number % 2 else f"'{piece}'"
        for number, piece in enumerate(_UNQUOTABLE.split(value))
        if piece
    ]
    return f"concat({', '.join(pieces)})" if pieces[1:] else "".join(pieces) or "''"


def _double(value: float) -> str:
    if math.isnan(value):
        return NAN
    if math.isinf(value):
        return f"CAST('{'-' * (value < 0)}Infinity' AS DOUBLE)"
    return repr(value) if "e" in repr(value) else f"{value!r}e0"  # Without an exponent it is a decimal to Spark.


def moment_of(constant: Constant) -> datetime:
    """The time on the clock of UTC that a date or a timestamp stands for."""
    try:
        microseconds = constant.value.cast(pa.timestamp("us", getattr(constant.kind, "tz", None))).value
        moment: datetime = pa.scalar(microseconds, pa.timestamp("us")).as_py()
    except (ValueError, OverflowError):
        raise Untranslatable("a time with nanoseconds, or outside the years 1 to 9999") from None
    return moment


def digits_of(operand: Operand) -> tuple[int, int]:
    """How many digits an exact number may have before its point, and after it."""
    if isinstance(operand, Constant):
        whole, _, fraction = plain_number(operand).removeprefix("-").partition(".")
        return len(whole.lstrip("0")), len(fraction)
    if pa.types.is_decimal(kind := operand.kind):
        return kind.precision - kind.scale, kind.scale
    return 19 + (kind == pa.uint64()), 0


def plain_number(constant: Constant) -> str:
    """An exact number, with no exponent and no zeros at the end of its fraction."""
    digits = f"{Decimal(constant.value.as_py()):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def require(kinds: Kinds, what: str, *operands: Operand) -> None:
    """Refuse the operation `what` unless all its operands are of these kinds."""
    if not all(kinds(operand.kind) for operand in operands):
        raise Untranslatable(f"{what} on {types_of(*operands)}")


def types_of(*operands: Operand) -> str:
    """Their types, for a message."""
    names = (
        str(operand.kind) if pa.types.is_interval(operand.kind) else type_name(operand.kind) for operand in operands
    )
    return " and ".join(dict.fromkeys(names))
