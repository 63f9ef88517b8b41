"""How each system that takes our rules spells names, constants and functions, and what it is trusted with."""

import math
import re
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import ClassVar, Literal

import pyarrow as pa

from sverify_cli.words import literal, quoted

NAN = "CAST('NaN' AS DOUBLE)"
DIGITS_IN_FLOAT = 15
_BOOL, _INT, _TEXT = pa.bool_(), pa.int64(), pa.string()

# DuckDB trims every space of Unicode, and the others only the first of these.
_SPACES = "".join(map(chr, [0x20, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000]))
DATE_PARTS = ("year", "quarter", "month", "day")
# A function's names, the kind of each argument (see `_argument` in export.py), and how Spark and deltalake have it.
# The few that other dialects allow are standard SQL.
FUNCTIONS: list[tuple[str, tuple[str, ...], str, pa.DataType]] = [
    ("length len char_length character_length", ("text",), "length({0})", _INT),
    ("strlen", ("text",), "octet_length({0})", _INT),
    ("trim", ("text",), f"btrim({{0}}, '{_SPACES}')", _TEXT),
    ("ltrim", ("text",), f"trim(LEADING '{_SPACES}' FROM {{0}})", _TEXT),
    ("rtrim", ("text",), f"trim(TRAILING '{_SPACES}' FROM {{0}})", _TEXT),
    ("||", ("text", "text"), "({0} || {1})", _TEXT),
    ("left", ("text", "length"), "left({0}, {1})", _TEXT),
    ("right", ("text", "length"), "right({0}, {1})", _TEXT),
    ("substr substring", ("text", "start"), "substr({0}, {1})", _TEXT),
    ("substr substring", ("text", "start", "length"), "substr({0}, {1}, {2})", _TEXT),
    ("replace", ("text", "word", "text"), "replace({0}, {1}, {2})", _TEXT),
    ("strpos instr position", ("text", "word"), "instr({0}, {1})", _INT),
    ("contains", ("text", "word"), "(instr({0}, {1}) > 0)", _BOOL),
    ("starts_with prefix ^@", ("text", "text"), "(left({0}, length({1})) = {1})", _BOOL),
    ("ends_with suffix", ("text", "text"), "(right({0}, length({1})) = {1})", _BOOL),
    ("~~", ("text", "wildcards"), "({0} LIKE {1})", _BOOL),
    ("!~~", ("text", "wildcards"), "(NOT ({0} LIKE {1}))", _BOOL),
    ("regexp_matches regexp_like", ("text", "pattern"), "regexp_like({0}, {1})", _BOOL),
    ("regexp_full_match", ("text", "whole pattern"), "regexp_like({0}, {1})", _BOOL),
    # To Spark, NULL is not a NaN. To us that is unknown.
    ("isnan is_nan", ("number",), "(isnan({0}) OR {0} IS NULL AND NULL)", _BOOL),
    ("isinf is_inf", ("number",), "(abs({0}) = CAST('Infinity' AS DOUBLE))", _BOOL),
    ("date_part datepart", ("part", "local time"), "EXTRACT({0} FROM {1})", _INT),
    *((part, ("local time",), f"EXTRACT({part.upper()} FROM {{0}})", _INT) for part in DATE_PARTS),
]


class Unexportable(Exception):
    """The condition may mean something else there. The message completes "it uses ..."."""


class Dialect:
    """Standard SQL. Constants come as DuckDB has worked them out."""

    extras: ClassVar[tuple[str, ...] | None] = ()
    """The operations that it is trusted with beyond logic and comparisons. None for all that the exporter knows."""
    needs_casts: ClassVar[bool] = False
    """Whether it would convert numbers otherwise than DuckDB does, unless it is told how."""
    orders_text: ClassVar[bool] = True
    most_operations: ClassVar[float] = math.inf
    booleans: ClassVar[tuple[str, str]] = ("FALSE", "TRUE")
    date: ClassVar[str] = "DATE '{}'"
    timestamp: ClassVar[str | None] = None

    def compares(self, kinds: set[pa.DataType]) -> bool:
        """Whether it orders values of these types as we do."""
        return True

    def name(self, column: str) -> str:
        return quoted(column)

    def constant(self, value: pa.Scalar) -> str:
        kind = value.type
        if not value.is_valid:
            return "NULL"
        if kind == pa.bool_():
            return self.booleans[bool(value.as_py())]
        if kind == pa.string():
            return self.text(value.as_py())
        if pa.types.is_floating(kind):
            return self.double(value.as_py() + 0.0)  # The sum is never -0.0, which some systems tell from 0.0.
        if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            return self.exact(plain_digits(value.as_py()))
        if pa.types.is_date(kind):
            return self.date.format(_moment(value).date().isoformat())
        if pa.types.is_timestamp(kind) and self.timestamp:
            return self.timestamp.format(_moment(value).isoformat() + ("Z" if kind.tz else ""))
        raise Unexportable(f"a constant of the type {kind}")

    def text(self, value: str) -> str:
        if "\0" in value:
            raise Unexportable("the NUL character")
        return literal(value)

    def double(self, value: float) -> str:
        if not math.isfinite(value):
            raise Unexportable(f"the constant {value}")
        return repr(value) if "e" in repr(value) else f"{value!r}e0"  # Without an exponent it would be a decimal.

    def exact(self, digits: str) -> str:
        return digits


class Odcs(Dialect):
    """A query in a contract, which other tools run on engines of their choice after filling in its `{placeholders}`."""

    extras = ("abs", "unary -", "length", "~~", "!~~")

    def name(self, column: str) -> str:
        return quoted(_without("{", column))

    def text(self, value: str) -> str:
        return super().text(_without("{", _without("\\", value)))

    def double(self, value: float) -> str:
        return str(int(value)) if value.is_integer() and abs(value) < 2**24 else super().double(value)


class Postgresql(Dialect):
    """A CHECK. Arithmetic and functions differ in overflow and Unicode, and the order of text by collation."""

    orders_text = False
    most_operations = 500
    date = "'{}'"

    def double(self, value: float) -> str:
        return _quotient(repr(value)) if math.isfinite(value) else super().double(value)


class Sqlite(Postgresql):
    """It stores a decimal as a float, a longer number as text, and a timestamp as text with the digits of its unit."""

    booleans = ("0", "1")

    def compares(self, kinds: set[pa.DataType]) -> bool:
        is_long = any(kind == pa.uint64() or getattr(kind, "precision", 0) > DIGITS_IN_FLOAT for kind in kinds)
        return not is_long and sum(map(pa.types.is_timestamp, kinds)) < 2

    def exact(self, digits: str) -> str:
        if "." not in digits and abs(int(digits)) < 2**63:
            return digits
        if len(re.sub(r"\D", "", digits).strip("0")) > DIGITS_IN_FLOAT:
            raise Unexportable(f"a number of over {DIGITS_IN_FLOAT} digits")
        return _quotient(digits)


class Lake(Dialect):
    """What Spark and deltalake read alike. Either may be the one to enforce a Delta table's constraint."""

    extras = None
    needs_casts = True
    timestamp = "'{}'"  # The two share no literal for one, but both give a text the type that it is compared with.
    # Only Spark reads backslash escapes and `${name}`, and its releases disagree about a doubled quote.
    _UNQUOTABLE = re.compile(r"(['\\\x00-\x1f]|\$(?=\{))")

    def name(self, column: str) -> str:
        if "${" in column:
            raise Unexportable(f"the name {column!r}, in which Spark would see a variable")
        return backticked(column)

    def text(self, value: str) -> str:
        pieces = [
            f"chr({ord(piece)})" if number % 2 else f"'{piece}'"
            for number, piece in enumerate(self._UNQUOTABLE.split(value))
            if piece
        ]
        return f"concat({', '.join(pieces)})" if pieces[1:] else "".join(pieces) or "''"

    def double(self, value: float) -> str:
        if math.isinf(value):
            return f"CAST('{'-Infinity' if value < 0 else 'Infinity'}' AS DOUBLE)"
        return NAN if math.isnan(value) else super().double(value)


DialectName = Literal["delta", "spark", "postgresql", "sqlite", "odcs"]
DIALECTS: dict[DialectName, Dialect] = {
    "delta": Lake(),
    "spark": Lake(),
    "postgresql": Postgresql(),
    "sqlite": Sqlite(),
    "odcs": Odcs(),
}


def backticked(column: str) -> str:
    """A name for Spark, to which double quotes make a text."""
    return "`" + column.replace("`", "``") + "`"


def plain_digits(number: int | Decimal) -> str:
    """With no exponent, and no zeros at the end of its fraction."""
    digits = f"{Decimal(number):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _quotient(number: str) -> str:
    """The nearest float. SQLite may read 0.1 as a neighbouring one, while a division is rounded rightly everywhere."""
    value = Fraction(number)
    if max(abs(value.numerator), value.denominator) > 2**53:
        raise Unexportable(f"the constant {number}, which a database may round otherwise")
    if value == float(value):
        return plain_digits(Decimal(number))
    return f"(CAST({value.numerator} AS DOUBLE PRECISION) / {value.denominator})"


def _moment(value: pa.Scalar) -> datetime:
    """The time on the clock of UTC that a date or a timestamp stands for."""
    try:
        microseconds = value.cast(pa.timestamp("us", getattr(value.type, "tz", None))).value
        moment: datetime = pa.scalar(microseconds, pa.timestamp("us")).as_py()
    except (ValueError, OverflowError):
        raise Unexportable("a time with nanoseconds, or outside the years 1 to 9999") from None
    return moment


def _without(character: str, text: str) -> str:
    if character in text:
        raise Unexportable(f"the character {character}")
    return text


_ESCAPED = r"\\[-.+*?()|\[\]{}^$/nrt]"  # Not a backslash, which deltalake would carry into a LIKE unescaped.
_MEMBER = rf"(?:{_ESCAPED}|[^-\\\[\]^&~])"
_PIECE = re.compile(
    rf"""
      (?P<atom> {_ESCAPED} | \[\^?+(?:{_MEMBER}(?:-{_MEMBER})?)+-?\] | [^\\\[\]{{}}()*+?|^$] | \) )
      (?P<repeats> (?:[*+?]|\{{(?:0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*)?)?\}})\??)?
    | \((?:\?:)? | [|^$]
    """,
    re.VERBOSE,
)
_CLASSES = {r"\d": "[0-9]", r"\w": "[0-9A-Za-z_]"}  # DuckDB's are ASCII, and deltalake's take in every script.


def lake_pattern(pattern: str) -> str:
    """A regular expression of DuckDB's, as Rust and Java both read it.

    Java's `$` also matches before a last line break, and its `.` matches no carriage return.
    """
    written, rest = "", pattern
    while rest:
        rest = _CLASSES.get(rest[:2], rest[:2]) + rest[2:]
        if not (piece := _PIECE.match(rest)):
            raise Unexportable(f"a regular expression that the engines may read differently from {rest[:12]!r} on")
        atom = piece["atom"] or piece[0]
        written += {".": r"[^\n]", "$": r"\z"}.get(atom, atom) + (piece["repeats"] or "")
        rest = rest[piece.end() :]
    return written
