"""The values that a rule is about, and the numbers and times that it compares them with, as SQL."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any, Self
from zoneinfo import ZoneInfo

import pyarrow as pa

from sverify_cli.contracts.odcs.contract import ITEMS, KEYS, TEMPORAL, NoSuchValue, Step, Unsupported, exact, options_of
from sverify_cli.contracts.odcs.document import Element
from sverify_cli.rows.types import find_column, is_number, type_name
from sverify_cli.rules.check import POSITION, ROWS, Check
from sverify_cli.sql.session import obstacles
from sverify_cli.sql.statement import MissingColumn
from sverify_cli.words import quoted

_OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"(?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d+)?)?"
_ISO = {"date": _DATE, "time": _TIME, "timestamp": rf"{_DATE}[T ]{_TIME}(?:Z|[+-]\d\d(?::?\d\d)?)?"}
_PARSED_AS = {"date": pa.date32(), "time": pa.time64("us"), "timestamp": pa.timestamp("us", "UTC")}
_EPOCH = datetime(1970, 1, 1)
_NANOSECONDS = r":\d\d\.\d{6}(\d{1,3})"  # The digits of an ISO time that parsing drops.
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NOT_FINITE = re.compile(r"([+-]?)\.?(nan|inf)(?:inity)?", re.IGNORECASE)

STORED_AS: dict[str, Callable[[pa.DataType], bool]] = {
    "string": pa.types.is_string,
    "boolean": pa.types.is_boolean,
    "integer": pa.types.is_integer,
    "number": is_number,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
    "time": pa.types.is_time,
    "array": pa.types.is_list,
    "map": pa.types.is_map,
    "object": lambda kind: pa.types.is_struct(kind) or pa.types.is_map(kind),
    "vector": lambda kind: pa.types.is_list(kind) and is_number(kind.value_type),
}


def logical_type(kind: pa.DataType) -> str | None:
    """The narrowest that holds a type. The standard has none for bytes or durations."""
    return next((name for name, holds in STORED_AS.items() if holds(kind)), None)


class Mistyped(Exception):
    """No value of a subject's type can meet a rule."""


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def failing_if(condition: str, refusal: str) -> str:
    """Never true. A column of only NULLs has whatever type its reader guessed, so a refusal must wait for a value."""
    return f"CASE WHEN {condition} THEN error({literal(refusal)}) ELSE false END"


@dataclass(frozen=True)
class Subject:
    """A column, or something inside one. The table itself is a struct with no `sql`."""

    source: str
    """For FROM. It has the `POSITION` of each value's row."""
    sql: str
    kind: pa.DataType
    element: Element = field(default_factory=dict)
    """The property that describes it."""

    @classmethod
    def of(cls, schema: pa.Schema, element: Element) -> Self:
        """A whole table."""
        return cls(ROWS, "", pa.struct(schema), element)

    @property
    def logical(self) -> str:
        return str(self.element.get("logicalType"))

    @property
    def options(self) -> Element:
        return options_of(self.element)

    @property
    def is_text(self) -> bool:
        return bool(self.kind == pa.string())

    def enter(self, step: Step) -> "Subject":
        """What is inside a NULL is not there at all, so it breaks no rule."""
        if step.is_inner and (pa.types.is_list if step.name == ITEMS else pa.types.is_map)(self.kind):
            if step.name == ITEMS:
                items, kind = self.sql, self.kind.value_type
            elif step.name == KEYS:
                items, kind = f"map_keys({self.sql})", self.kind.key_type
            else:
                items, kind = f"map_values({self.sql})", self.kind.item_type
            return Subject(f"(SELECT {POSITION}, unnest({items}) AS item FROM {self.source})", "item", kind)
        if step.is_inner or not pa.types.is_struct(self.kind):
            refusal = f"it is about the inside of a value that is stored as {type_name(self.kind)}"
            source = f"(FROM {self.source} WHERE {failing_if(f'{self.sql} IS NOT NULL', refusal)})"
            return self if self.sql == "NULL" else Subject(source, "NULL", pa.null())
        name = self.field_name(step)
        kind = self.kind.field(name).type
        if not self.sql:
            return Subject(self.source, f"c{self.kind.get_field_index(name)}", kind)
        return Subject(f"(FROM {self.source} WHERE {self.sql} IS NOT NULL)", f"({self.sql}).{quoted(name)}", kind)

    def field_name(self, step: Step) -> str:
        if self.kind.get_field_index(step.names[0]) >= 0:  # Listing a wide table's columns for each rule is slow.
            return step.names[0]
        names = [each.name for each in self.kind]
        if (name := next(filter(None, (find_column(each, names) for each in step.names)), None)) is None:
            raise MissingColumn(step.names[0])
        return name

    def child(self, name: str) -> "Subject":
        """By the name that the contract has for it, or failing that by the rows'."""
        properties = self.element.get("properties", ())
        known = (each for key in ("name", "physicalName", "id") for each in properties if each.get(key) == name)
        element = next(known, {"name": name})
        child = replace(self.enter(Step.to(element)), element=element)
        child.require_readable()
        return child

    def require_readable(self) -> None:
        if self.sql and obstacles(pa.schema([("value", self.kind)])):
            raise Unsupported(f"DuckDB cannot hold {type_name(self.kind)} exactly. Give the column another type")

    def unless(self, condition: str, remark: str = "") -> Check:
        """The values that do not meet a condition. NULL is no value."""
        if condition == "true":  # The column need not be read, and DuckDB may be unable to.
            return Check(self.source, "false")
        return Check.unless(self.source, condition, may_be_null=self.sql, remark=remark)

    def mistyped(self) -> Check:
        """Every value, so that a column of only NULLs has any type."""
        return self.unless("false", f"it is stored as {type_name(self.kind)}")

    def parsed(self) -> Self:
        """With dates and numbers as such, even where they were read as text."""
        if self.is_text and self.logical in TEMPORAL:
            return self.as_temporal()
        return self.as_number() if self.is_text and self.logical in ("integer", "number") else self

    def identity(self) -> str:
        """What is equal where two values are the same, as one instant is in two zones. It is NULL only for NULL."""
        if self.is_text and self.logical in TEMPORAL:
            with suppress(Unsupported):
                return f"coalesce(({self._nanoseconds()}) || ' ns', {self.sql})"
        return self.sql

    def is_among(self, values: Any) -> str:
        """A condition that is never NULL. A listed number or truth value also stands for its text, and the reverse."""
        if not isinstance(values, list) or any(isinstance(each, list | dict) for each in values):
            raise Unsupported("its values are not a list of single values")
        texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in values if each is not None]
        value, members = self.sql, []
        if self.is_text or self.kind in (pa.bool_(), pa.null()):
            value = f"CAST({self.sql} AS VARCHAR)"
            members = [literal(text if self.is_text else text.lower()) for text in texts]
        elif is_number(self.kind) or logical_type(self.kind) in TEMPORAL:
            value, read = (self.sql, self._number) if is_number(self.kind) else (self._nanoseconds(), self._instant)
            for text in texts:
                with suppress(NoSuchValue):  # A word such as N/A equals no number and no date.
                    members.append(read(text))
        elif texts:
            raise Unsupported(f"values of the type {type_name(self.kind)} cannot be compared with a list")
        found = f"{value} IN ({', '.join(members)})" if members else "false"
        return f"CASE WHEN {self.sql} IS NULL THEN {None in values} ELSE {found} END"

    def as_number(self) -> Self:
        """Text that is no number becomes NULL."""
        if self.is_text:
            parsed = f"CASE WHEN regexp_full_match({self.sql}, '{NUMBER}') THEN TRY_CAST({self.sql} AS DOUBLE) END"
            return replace(self, sql=parsed, kind=pa.float64())
        if not is_number(self.kind):
            raise Mistyped
        return self

    def compare(self, operator: str, bound: Any) -> str:
        if self.logical in TEMPORAL:
            return f"{self._nanoseconds()} {operator} {self.as_temporal()._instant(bound)}"
        return self.compare_number(operator, bound)

    def compare_number(self, operator: str, bound: Any) -> str:
        """Exact for integers and decimals. A float is compared with the nearest of its kind, and NaN with nothing."""
        number = self.as_number()
        if pa.types.is_floating(number.kind):
            return f"NOT isnan({number.sql}) AND {number.sql} {operator} {number._number(bound)}"
        scale = getattr(self.kind, "scale", 0)
        units = (math.ceil if operator in (">=", "<") else math.floor)(exact(bound) * 10**scale)
        if abs(units) >= 10**38:
            return str((units > 0) == operator.startswith("<"))
        return f"{self.sql} {operator} {self._number(f'{units}e-{scale}')}"

    def _number(self, number: Any) -> str:
        """A number of the contract as a value of this type."""
        if pa.types.is_floating(self.kind):
            kind = "FLOAT" if self.kind == pa.float32() else "DOUBLE"
            if found := _NOT_FINITE.fullmatch(str(number)):
                return f"CAST('{found[1]}{found[2]}' AS {kind})"
            return f"coalesce(TRY_CAST('{number}' AS {kind}), '{'-inf' if exact(number) < 0 else 'inf'}')"
        scale = getattr(self.kind, "scale", 0)
        units = exact(number) * 10**scale
        if units.denominator > 1 or abs(units) >= 10**38:
            raise NoSuchValue(f"{type_name(self.kind)} cannot hold {number}")
        return f"CAST('{Decimal(f'{units}e-{scale}'):f}' AS {f'DECIMAL(38, {scale})' if scale else 'HUGEINT'})"

    def as_temporal(self) -> Self:
        """Text is parsed by the property's `format`, or else as ISO 8601. What does not fit becomes NULL."""
        text, logical = self.sql, self.logical
        if not self.is_text:
            if logical_type(self.kind) not in (("time",) if logical == "time" else ("date", "timestamp")):
                raise Mistyped
            return self
        kind, zone = _PARSED_AS[logical], literal(self._zone().key)
        if "format" in self.options:
            codes, shape = _time_format(self.options["format"])
            parsed = f"try_strptime({text}, {literal(codes)})"
            if "%z" in codes:
                if logical != "timestamp":
                    raise Unsupported(f"a {logical} with an offset cannot be compared")
                parsed = f"try_strptime(regexp_replace({text}, 'Z$', '+00'), {literal(codes)})"
            elif logical == "timestamp":
                parsed = f"timezone({zone}, {parsed})"
            elif logical == "date" and ("%H" in codes or "%I" in codes):
                kind = pa.timestamp("us")
            else:
                parsed = f"CAST({parsed} AS {logical})"
        else:
            shape, parsed = _ISO[logical], f"TRY_CAST({text} AS {logical})"
            if logical == "timestamp":
                given = f"WHEN regexp_matches({text}, '{_OFFSET}') THEN TRY_CAST({text} AS TIMESTAMPTZ)"
                parsed = f"CASE {given} ELSE timezone({zone}, {parsed}) END"
        return replace(self, sql=f"CASE WHEN regexp_full_match({text}, {literal(shape)}) THEN {parsed} END", kind=kind)

    def has_zone(self, wanted: bool) -> str:
        if not self.is_text:
            if bool(getattr(self.as_temporal().kind, "tz", None)) != wanted:
                raise Mistyped
            return "true"
        if "format" in self.options:
            return str(("%z" in _time_format(self.options["format"])[0]) == wanted)
        return f"regexp_matches({self.sql}, '{_OFFSET}') = {wanted}"

    def _nanoseconds(self) -> str:
        """Since 1970, or since midnight. As integers, times compare exactly whatever their unit and their year."""
        if getattr(self.kind, "unit", "") == "ns":
            return f"epoch_ns({self.sql})"
        parsed = self.as_temporal() if self.is_text else self
        finest = f"CAST(rpad(regexp_extract({self.sql}, '{_NANOSECONDS}', 1), 3, '0') AS INT)" if self.is_text else 0
        return f"CAST(epoch_us({parsed.sql}) AS HUGEINT) * 1000 + {finest}"

    def _instant(self, text: str) -> str:
        """A time of the contract in `_nanoseconds`. A time or a column without an offset is in `defaultTimezone`."""
        moment, zone, offset = self._moment(text), self._zone(), None
        if getattr(self.kind, "tz", None):
            offset = (moment.tzinfo or zone).utcoffset(moment)
        elif moment.tzinfo and pa.types.is_time(self.kind):
            raise Unsupported("a time with an offset cannot be compared")
        elif moment.tzinfo:
            with suppress(OverflowError):  # 9999-12-31 stands for no limit, in any zone.
                moment = moment.astimezone(zone)
        span = moment.replace(tzinfo=None) - _EPOCH - (offset or timedelta())
        span = span % timedelta(days=1) if pa.types.is_time(self.kind) else span
        finest = "".join(re.findall(_NANOSECONDS, text)).ljust(3, "0")
        return str(span // timedelta(microseconds=1) * 1000 + int(finest))

    def _moment(self, text: str) -> datetime:
        if "format" in self.options:
            with suppress(ValueError, Unsupported):
                return datetime.strptime(text, _time_format(self.options["format"])[0])
        with suppress(ValueError):
            if pa.types.is_time(self.kind):
                return datetime.combine(datetime.min, time.fromisoformat(text))
            return datetime.fromisoformat(text)
        raise NoSuchValue(f"{text!r} is neither in ISO 8601 nor in the property's format")

    def _zone(self) -> ZoneInfo:
        name = self.options.get("defaultTimezone", "UTC")
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise Unsupported(f"the defaultTimezone {name!r} is not known") from None


_FIELDS = {
    **dict.fromkeys(("yyyy", "uuuu"), ("%Y", r"\d{4}")),
    "yy": ("%y", r"\d\d"),
    "MMMM": ("%B", "[A-Za-z]+"),
    "MMM": ("%b", "[A-Za-z]{3}"),
    **{letter * 2: (f"%{code}", r"\d\d") for letter, code in zip("MdHhms", "mdHIMS", strict=True)},
    **{letter: (f"%{code}", r"\d\d?") for letter, code in zip("MdHhms", "mdHIMS", strict=True)},
    **{"S" * digits: ("%f", rf"\d{{{digits}}}") for digits in range(1, 7)},
    "a": ("%p", "[AP]M"),
    **dict.fromkeys(("Z", "ZZ", "ZZZ"), ("%z", r"(?:Z|[+-]\d\d:?\d\d)")),
    "X": ("%z", r"(?:Z|[+-]\d\d(?:\d\d)?)"),
    "XX": ("%z", r"(?:Z|[+-]\d{4})"),
    "XXX": ("%z", r"(?:Z|[+-]\d\d:\d\d)"),
    "T": ("T", "T"),  # Java wants it in quotes, which many leave out.
}
# To Java these are a week's year and a day of the year. Beside a month they are meant as ISO 8601 writes them.
_BESIDE_A_MONTH = {"YYYY": _FIELDS["yyyy"], "DD": _FIELDS["dd"]}


def _time_format(java: str) -> tuple[str, str]:
    """A pattern of Java's DateTimeFormatter for strptime, and as a regular expression: strptime takes 1 for 01."""
    parts, fields = [], _FIELDS | (_BESIDE_A_MONTH if "MM" in java else {})
    for token in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", java, re.DOTALL):
        if token[0] in fields:
            parts.append(fields[token[0]])
        elif token[2] or token[0] in "[]{}#'%":
            raise Unsupported(f"{token[0]!r} in the format {java!r} is not understood")
        else:
            text = token[0] if token[1] is None else token[1] or "'"
            parts.append((text.replace("%", "%%"), re.escape(text)))
    return "".join(code for code, _ in parts), "".join(shape for _, shape in parts)
