"""Text to dates and times, exactly or not at all. Each function raises ConversionError unless every cell fits."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.types import ConversionError, checked_cast, converting
from sverify_cli.values.cells import matches, replaced_where, require
from sverify_cli.values.numbers import parse_number

_DAY = r"\d{4}-\d\d-\d\d"
ISO_TIMESTAMP = rf"{_DAY}(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_LOCAL_DAY = r"^(?P<first>\d\d?)[/.-](?P<second>\d\d?)[/.-](?P<year>\d{4}),?(?P<time>(?:[T ].*)?)$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))\.?"
)
_DAY_OF_MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR_AND_TIME = r"(?P<year>\d{4}),?(?P<time>(?: .*)?)$"
_NAMED_DAYS = (
    rf"^{_DAY_OF_MONTH}[ /-]?{_MONTH},?[ /-]?{_YEAR_AND_TIME}",
    rf"^{_MONTH}[ /-]{_DAY_OF_MONTH},?[ /-]{_YEAR_AND_TIME}",
)
_TIME = r"(?:,?[T ]\d\d?:\d\d.*)?"
_DAY_NUMBER = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = rf"(?i:{'|'.join(_MONTHS)})[a-zA-Z]{{0,6}}\.?"
_NAMED = rf"(?:\d\d?(?:st|nd|rd|th|\.)?[ /-]?{_MONTH_NAME}|{_MONTH_NAME}[ /-]\d\d?(?:st|nd|rd|th)?),?[ /-]?"
# What may be taken for a date where no type says so. 2030.1.2 is as likely a version.
YEAR_FIRST_OR_NAMED = rf"(?:\d{{4}}(?:[/-]\d\d?[/-]\d\d?|\.\d\d\.\d\d)|{_NAMED}\d{{4}}){_TIME}"
YEAR_LAST = rf"{_DAY_NUMBER}[/.-]{_DAY_NUMBER}[/.-][12]\d{{3}}{_TIME}"
SHORT_YEAR = rf"(?:{_DAY_NUMBER}/{_DAY_NUMBER}/|[0-3]\d[.-](?:0[1-9]|[12]\d|3[01])[.-]|{_NAMED})\d\d{_TIME}"
_TWELVE_HOURS = r"^(?P<day>.*[T ])(?P<hour>0?[1-9]|1[0-2])(?P<rest>:[\d:.]+)[ \x{202f}]?(?P<half>[AaPp])[Mm]$"
_ELAPSED = r"^(?P<sign>-?)(?P<hours>\d{1,9}):(?P<rest>\d\d:\d\d(?:\.\d+)?)$"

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
        return checked_cast(instants, kind)
    try:
        return parse_iso(text, kind)
    except ConversionError:
        text = _from_twelve_hours(_from_month_names(text))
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
    with converting():
        return pc.subtract_checked(day_later.view(pa.int64()), shifts).view(kind)


def parse_iso(text: pa.Array, kind: pa.DataType) -> pa.Array:
    # Going through UTC needs no time zone database, and means the same on every machine.
    via = pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind
    return checked_cast(text, via).view(kind)


def from_local_order(text: pa.Array, *, day_first: bool) -> pa.Array:
    """`03/04/2030` in ISO order."""

    def reorder(local: pa.Array) -> pa.Array:
        first, second, year, time = pc.extract_regex(local, _LOCAL_DAY).flatten()
        day, month = (first, second) if day_first else (second, first)
        days = pc.binary_join_element_wise(year, pc.ascii_lpad(month, 2, "0"), pc.ascii_lpad(day, 2, "0"), "-")
        checked_cast(days, pa.date32())
        return pc.binary_join_element_wise(days, time, "")

    return replaced_where(text, pc.match_substring_regex(text, _LOCAL_DAY), reorder)


def _from_month_names(text: pa.Array) -> pa.Array:
    """`25 Mar 2030` and `March 25, 2030` in ISO order."""

    def reorder(named: pa.Array, pattern: str) -> pa.Array:
        parts = pc.extract_regex(named, pattern)
        number = pc.index_in(pc.ascii_lower(pc.utf8_slice_codeunits(parts.field("month"), 0, 3)), pa.array(_MONTHS))
        month, day = (pc.ascii_lpad(part, 2, "0") for part in (pc.add(number, 1).cast(pa.string()), parts.field("day")))
        return pc.binary_join_element_wise(parts.field("year"), "-", month, "-", day, parts.field("time"), "")

    for pattern in _NAMED_DAYS:
        text = replaced_where(text, pc.match_substring_regex(text, pattern), partial(reorder, pattern=pattern))
    return text


def _from_twelve_hours(text: pa.Array) -> pa.Array:
    """`3:04 PM` as `15:04`."""

    def convert(times: pa.Array) -> pa.Array:
        day, hour, rest, half = pc.extract_regex(times, _TWELVE_HOURS).flatten()
        hours = hour.cast(pa.int64()).to_numpy() % 12 + 12 * as_mask(matches(half, "[Pp]"))
        return pc.binary_join_element_wise(day, pa.array(hours).cast(pa.string()), rest, "")

    return replaced_where(text, pc.match_substring_regex(text, _TWELVE_HOURS), convert)


def parse_duration(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """A count of the type's unit, or hours, minutes and seconds, as in `36:00:00`."""

    def count(clock: pa.Array) -> pa.Array:
        sign, hours, rest = pc.extract_regex(clock, _ELAPSED).flatten()
        within_hour = parse_iso(pc.binary_join_element_wise("1970-01-01 00", rest, ":"), pa.timestamp(kind.unit))
        with converting():
            whole_hours = pc.multiply(hours.cast(pa.int64()), 3600).view(pa.duration("s")).cast(kind)
            ticks = pc.add_checked(whole_hours.view(pa.int64()), within_hour.view(pa.int64()))
        return pc.if_else(pc.equal(sign, "-"), pc.negate(ticks), ticks).cast(pa.string())

    return parse_number(replaced_where(text, pc.match_substring_regex(text, _ELAPSED), count), pa.int64()).view(kind)
