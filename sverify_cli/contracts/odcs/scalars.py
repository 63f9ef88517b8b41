"""Numbers, dates and times as SQL: those in the rows, and those that a contract compares them with."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from sverify_cli.contracts.odcs.patterns import time_format
from sverify_cli.contracts.odcs.rules import TEMPORAL
from sverify_cli.contracts.odcs.subjects import Mistyped, Subject, Unsupported, literal
from sverify_cli.rows.types import is_number, type_name

OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"(?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d+)?)?"
_ISO = {"date": _DATE, "time": _TIME, "timestamp": rf"{_DATE}[T ]{_TIME}(?:Z|[+-]\d\d(?::?\d\d)?)?"}
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NOT_FINITE = re.compile(r"([+-]?)\.?(nan|inf)(?:inity)?", re.IGNORECASE)
_MOST_DIGITS = 400


class _NoSuchValue(Unsupported):
    """A word of the contract is no value of a column's type."""


def exact(number: Any) -> Fraction:
    """The number that was written, and not the float nearest to it."""
    with suppress(InvalidOperation):
        if (digits := Decimal(str(number))).is_finite() and abs(digits.adjusted()) < _MOST_DIGITS:
            return Fraction(digits)
    raise _NoSuchValue(f"{number!r:.80} is not a number that can be compared")


def as_number(subject: Subject) -> Subject:
    """Text that is no number becomes NULL."""
    if subject.is_text:
        parsed = f"CASE WHEN regexp_full_match({subject.sql}, '{_NUMBER}') THEN TRY_CAST({subject.sql} AS DOUBLE) END"
        return replace(subject, sql=parsed, kind=pa.float64())
    if not is_number(subject.kind):
        raise Mistyped
    return subject


def number_comparison(subject: Subject, operator: str, bound: Any) -> str:
    """Exact for integers and decimals. A float is compared with the nearest of its kind, and NaN with nothing."""
    subject = as_number(subject)
    if pa.types.is_floating(subject.kind):
        return f"NOT isnan({subject.sql}) AND {subject.sql} {operator} {_number(subject, bound)}"
    unit = Fraction(1, 10 ** getattr(subject.kind, "scale", 0))
    units = (math.ceil if operator in (">=", "<") else math.floor)(exact(bound) / unit)
    if abs(units) >= 10**38:
        return str((units > 0) == operator.startswith("<"))
    return f"{subject.sql} {operator} {_decimal(units, subject)}"


def _number(subject: Subject, number: Any) -> str:
    """A number as a value of the subject."""
    if pa.types.is_floating(subject.kind):
        kind = "FLOAT" if subject.kind == pa.float32() else "DOUBLE"
        if found := _NOT_FINITE.fullmatch(str(number)):
            return f"CAST('{found[1]}{found[2]}' AS {kind})"
        infinity = "-inf" if exact(number) < 0 else "inf"
        return f"coalesce(TRY_CAST('{number}' AS {kind}), '{infinity}')"
    units = exact(number) * 10 ** getattr(subject.kind, "scale", 0)
    if units.denominator > 1 or abs(units) >= 10**38:
        raise _NoSuchValue(f"{type_name(subject.kind)} cannot hold {number}")
    return _decimal(int(units), subject)


def _decimal(units: int, subject: Subject) -> str:
    scale = getattr(subject.kind, "scale", 0)
    return f"CAST('{Decimal(f'{units}e-{scale}'):f}' AS {f'DECIMAL(38, {scale})' if scale else 'HUGEINT'})"


def _zone(subject: Subject) -> ZoneInfo:
    name = subject.options.get("defaultTimezone", "UTC")
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Unsupported(f"the defaultTimezone {name!r} is not known") from None


def as_temporal(subject: Subject) -> Subject:
    """Text is parsed by the property's `format`, or else as ISO 8601. What does not fit becomes NULL."""
    logical = subject.element.get("logicalType")
    if not subject.is_text:
        is_kind = pa.types.is_time if logical == "time" else _is_on_calendar
        if not is_kind(subject.kind):
            raise Mistyped
        return subject
    text, kind = (
        subject.sql,
        {"date": pa.date32(), "time": pa.time64("us")}.get(logical or "", pa.timestamp("us", "UTC")),
    )
    zone = literal(_zone(subject).key)
    if "format" in subject.options:
        codes, shape = time_format(subject.options["format"])
        if "%z" in codes:
            if logical != "timestamp":
                raise Unsupported(f"a {logical} with an offset cannot be compared")
            text = f"regexp_replace({text}, 'Z$', '+00')"
        parsed = f"try_strptime({text}, {literal(codes)})"
        if logical == "timestamp":
            parsed = parsed if "%z" in codes else f"timezone({zone}, {parsed})"
        elif logical == "date" and ("%H" in codes or "%I" in codes):
            kind = pa.timestamp("us")
        else:
            parsed = f"CAST({parsed} AS {logical})"
    elif logical == "timestamp":
        shape, local = _ISO[logical], f"timezone({zone}, TRY_CAST({text} AS TIMESTAMP))"
        parsed = f"CASE WHEN regexp_matches({text}, '{OFFSET}') THEN TRY_CAST({text} AS TIMESTAMPTZ) ELSE {local} END"
    else:
        shape, parsed = _ISO[str(logical)], f"TRY_CAST({text} AS {logical})"
    return replace(
        subject, sql=f"CASE WHEN regexp_full_match({subject.sql}, {literal(shape)}) THEN {parsed} END", kind=kind
    )


def _is_on_calendar(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def temporal_comparison(subject: Subject, operator: str, bound: str) -> str:
    parsed = as_temporal(subject)
    value, limit = parsed.sql, _temporal(parsed, bound)
    if not subject.is_text or "format" in subject.options:
        return f"{value} {operator} {limit}"
    by_finest = f"{_finest_digits(subject.sql)} {operator} {_finest_digits(literal(bound))}"
    return f"CASE WHEN {value} = {limit} THEN {by_finest} ELSE {value} {operator} {limit} END"


def identity(subject: Subject) -> str:
    """What is equal where two values are the same, as one instant is in two zones. It is NULL only for NULL."""
    if subject.is_text and subject.element.get("logicalType") in TEMPORAL:
        with suppress(Unsupported):
            finest = "''" if "format" in subject.options else _finest_digits(subject.sql)
            return f"coalesce(CAST({as_temporal(subject).sql} AS VARCHAR) || ' ' || {finest}, {subject.sql})"
    return subject.sql


def _finest_digits(text: str) -> str:
    """Those of an ISO time that are finer than a microsecond, which parsing drops."""
    return rf"regexp_extract({text}, '\.\d{{6}}(\d*[1-9])', 1)"


def _temporal(subject: Subject, text: str) -> str:
    """Text as a value of the subject. Whichever of the two has no offset is in the property's `defaultTimezone`."""
    moment, zone = _moment(subject, text), _zone(subject)
    if pa.types.is_time(subject.kind):
        if moment.tzinfo:
            raise Unsupported("a time with an offset cannot be compared")
        kind, text = "TIME", moment.time().isoformat()
    elif getattr(subject.kind, "tz", None):
        kind, text = "TIMESTAMPTZ", (moment if moment.tzinfo else moment.replace(tzinfo=zone)).isoformat()
    elif moment.tzinfo:
        return f"timezone({literal(zone.key)}, TIMESTAMPTZ '{moment.isoformat()}')"
    else:
        kind, text = "TIMESTAMP", moment.isoformat()
    # Bare text takes the column's own type, which for nanoseconds is the finer one.
    return f"{'' if getattr(subject.kind, 'unit', '') == 'ns' else kind} '{text}'"


def _moment(subject: Subject, text: str) -> datetime:
    if "format" in subject.options:
        with suppress(ValueError, Unsupported):
            return datetime.strptime(text, time_format(subject.options["format"]).strptime)
    with suppress(ValueError):
        if pa.types.is_time(subject.kind):
            return datetime.combine(datetime.min, time.fromisoformat(text))
        return datetime.fromisoformat(text)
    raise _NoSuchValue(f"{text!r} is neither in ISO 8601 nor in the property's format")


def is_among(subject: Subject, values: Any) -> str:
    """A condition that is never NULL. A listed number or truth value also stands for its text, and the reverse."""
    if not isinstance(values, list) or any(isinstance(each, list | dict) for each in values):
        raise Unsupported("its values are not a list of single values")
    texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in values if each is not None]
    value, members = subject.sql, []
    if subject.is_text or subject.kind in (pa.bool_(), pa.null()):
        value = f"CAST({subject.sql} AS VARCHAR)"
        members = [literal(text if subject.is_text else text.lower()) for text in texts]
    elif is_number(subject.kind) or _is_on_calendar(subject.kind) or pa.types.is_time(subject.kind):
        for text in texts:
            with suppress(_NoSuchValue):  # A word such as N/A equals no number and no date.
                members.append((_number if is_number(subject.kind) else _temporal)(subject, text))
    elif texts:
        raise Unsupported(f"values of the type {type_name(subject.kind)} cannot be compared with a list")
    found = f"{value} IN ({', '.join(members)})" if members else "false"
    return f"CASE WHEN {subject.sql} IS NULL THEN {None in values} ELSE {found} END"
