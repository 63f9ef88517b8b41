"""Text to dates and times, exactly or not at all. Each function raises Misfit unless every cell fits."""

import re
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.misfit import Misfit, cast_or_misfit, invalid_is_misfit
from sverify_cli.values.cells import matches, replaced_where, require

_DAY = r"\d{4}-\d\d-\d\d"
ISO_TIMESTAMP = rf"{_DAY}(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_LOCAL_DAY = r"^(?P<first>\d\d?)[/.-](?P<second>\d\d?)[/.-](?P<year>\d{4})(?P<time>(?:[T ].*)?)$"

# Other ways to write the same ISO value, each with its repair.
_VARIANTS = (
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)\b", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)($|[T ])", r"\1-0\2\3"),
    (r"([T ])(\d):", r"\10\2:"),
    (r" ?(UTC|z)$", "Z"),
    (r" ([-+]\d\d:?\d\d)$", r"\1"),
    (r"(\.\d*[1-9])0+($|[-+Z])", r"\1\2"),
    (r"\.0+($|[-+Z])", r"\1"),
)


def parse_temporal(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_time(kind):
        require(matches(text, r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"))
        instants = parse_temporal(pc.binary_join_element_wise("1970-01-01", text, " "), pa.timestamp(kind.unit))
        return cast_or_misfit(instants, kind)
    try:
        return parse_iso(text, kind)
    except Misfit:
        for pattern, repair in _VARIANTS:
            text = pc.replace_substring_regex(text, pattern, repair)
        if pa.types.is_date(kind):
            text = pc.replace_substring_regex(text, r"[T ]00:00(:00)?$", "")
        elif kind.unit == "ns":
            return _parse_from_first_day(text, kind)
        return parse_iso(text, kind)


def _parse_from_first_day(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow overflows on the first second that nanoseconds reach, which holds pandas' `Timestamp.min`."""
    shifts = pc.if_else(pc.starts_with(text, "1677-09-21"), 86_400 * 10**9, 0)
    day_later = parse_iso(pc.replace_substring(text, "1677-09-21", "1677-09-22"), kind)
    with invalid_is_misfit():
        return pc.subtract_checked(day_later.view(pa.int64()), shifts).view(kind)


def parse_iso(text: pa.Array, kind: pa.DataType) -> pa.Array:
    # Going through UTC needs no time zone database, and means the same on every machine.
    via = pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind
    return cast_or_misfit(text, via).view(kind)


def from_local_order(text: pa.Array, *, day_first: bool) -> pa.Array:
    """`03/04/2030` in ISO order."""

    def reorder(local: pa.Array) -> pa.Array:
        first, second, year, time = pc.extract_regex(local, _LOCAL_DAY).flatten()
        day, month = (first, second) if day_first else (second, first)
        days = pc.binary_join_element_wise(year, pc.ascii_lpad(month, 2, "0"), pc.ascii_lpad(day, 2, "0"), "-")
        cast_or_misfit(days, pa.date32())
        return pc.binary_join_element_wise(days, time, "")

    return replaced_where(text, pc.match_substring_regex(text, _LOCAL_DAY), reorder)


def format_type(pattern: str) -> pa.DataType:
    """The type of values written in a `--date-format`."""
    if not re.search("%[HIMSTRf]", pattern):
        return pa.date32()
    return pa.timestamp("us", "UTC" if "%z" in pattern else None)


def from_format(text: pa.Array, pattern: str) -> pa.Array:
    """Values written in a `--date-format`, as ISO text."""
    if re.fullmatch("(%[YymdHMS])+", pattern):
        # With nothing between the parts, strptime would find a date in almost any number.
        require(pc.equal(pc.binary_length(text), len(datetime(2000, 1, 1).strftime(pattern))))
    if "%f" in pattern:
        instants = _python_strptime(text, pattern)
    else:
        with invalid_is_misfit():
            instants = pc.strptime(text, pattern, "s")
        require(pc.greater_equal(pc.year(instants.view(pa.timestamp("s"))), 100))  # %Y takes "30" for the year 30.
    iso = instants.view(pa.timestamp(instants.type.unit)).cast(pa.string())
    return pc.binary_join_element_wise(iso, "Z", "") if "%z" in pattern else iso


def from_format_or_iso(text: pa.Array, pattern: str) -> pa.Array:
    return replaced_where(text, pc.invert(matches(text, ISO_TIMESTAMP)), lambda local: from_format(local, pattern))


def _python_strptime(text: pa.Array, pattern: str) -> pa.Array:
    """Arrow's strptime has no fractions of a second."""
    encoded = text.dictionary_encode()
    try:
        parsed = [datetime.strptime(value, pattern) for value in encoded.dictionary.to_pylist()]
        in_utc = [value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value for value in parsed]
    except (ValueError, OverflowError, re.error):
        raise Misfit from None
    return pa.array(in_utc, pa.timestamp("us")).take(encoded.indices)
