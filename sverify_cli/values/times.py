"""Text to dates and times, exactly or not at all: ISO, its near relatives, and what `--date-format` describes."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import reduce
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.types import ConversionError, checked_cast, converting
from sverify_cli.values.cells import Cells, concat, matches, replaced_where, require
from sverify_cli.values.numbers import parse_number
from sverify_cli.values.readings import DAY_FIRST, MONTH_FIRST, Candidates, Doubt, Reading

_DAY = r"\d{4}-\d\d-\d\d"
ISO_TIMESTAMP = rf"{_DAY}(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_YEAR_AND_TIME = r"(?P<year>\d{4}),?(?P<time>(?:[T ].*)?)$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))\.?"
)
_DAY_OF_MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_PLAIN_ORDERS = (
    r"^(?P<year>\d{4})[/.-](?P<month>\d\d?)[/.-](?P<day>\d\d?)(?P<time>(?:[T ].*)?)$",
    rf"^{_DAY_OF_MONTH}[ /-]?{_MONTH},?[ /-]?{_YEAR_AND_TIME}",
    rf"^{_MONTH}[ /-]{_DAY_OF_MONTH},?[ /-]{_YEAR_AND_TIME}",
)
_TIME = r"(?:,?[T ]\d\d?:\d\d.*)?"
_DAY_NUMBER = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = rf"(?i:{'|'.join(_MONTHS)})[a-zA-Z]{{0,6}}\.?"
_ORDINAL = r"\d\d?(?:st|nd|rd|th|\.)?"
_NAMED = rf"(?:{_ORDINAL}[ /-]?{_MONTH_NAME},?[ /-]?|{_MONTH_NAME}[ /-]{_ORDINAL},?[ /-])"
# What may be taken for a date where no type says so. 2030.1.2 is as likely a version.
YEAR_FIRST_OR_NAMED = rf"(?:\d{{4}}(?:[/-]\d\d?[/-]\d\d?|\.\d\d\.\d\d)|{_NAMED}\d{{4}}){_TIME}"
YEAR_LAST = rf"{_DAY_NUMBER}[/.-]{_DAY_NUMBER}[/.-][12]\d{{3}}{_TIME}"
SHORT_YEAR = rf"(?:{_DAY_NUMBER}/{_DAY_NUMBER}/|[0-3]\d[.-](?:0[1-9]|[12]\d|3[01])[.-]|{_NAMED})\d\d{_TIME}"
_TWELVE_HOURS = r"^(?P<day>.*[T ])(?P<hour>0?[1-9]|1[0-2])(?P<rest>:[\d:.]+)[ \x{202f}]?(?P<half>[AaPp])[Mm]$"
_ELAPSED = r"^(?P<sign>-?)(?P<hours>\d{1,9}):(?P<rest>\d\d:\d\d(?:\.\d+)?)$"
EXCEL = "excel"
SERIAL = r"[1-9]\d{4}(?:\.\d+)?"
# Before March 1900, Excel counts a leap day that never was.
_SERIALS = (61, 2_958_466)
_SERIAL_OF_1970, _DAYS_FROM_1900_TO_1904 = 25_569, 1462

# Other ways to write the same ISO value, each with its repair.
_VARIANTS = (
    (r"([T ])(\d):", r"\10\2:"),
    (r" ?(UTC|z)$", "Z"),
    (r" ([-+]\d\d:?\d\d)$", r"\1"),
    (r"(\.\d*[1-9])0+($|[-+Z])", r"\1\2"),
    (r"\.0+($|[-+Z])", r"\1"),
)


def parse_temporal(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_time(kind):
        require(matches(text, r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"))
        instants = parse_temporal(concat("1970-01-01 ", text), pa.timestamp(kind.unit))
        return checked_cast(instants, kind)
    try:
        return parse_iso(text, kind)
    except ConversionError:
        for pattern in _PLAIN_ORDERS:
            text = _rewritten(text, pattern, _in_iso_order)
        text = _rewritten(text, _TWELVE_HOURS, _in_24_hours)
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
    first, second = ("day", "month") if day_first else ("month", "day")
    return _rewritten(text, rf"^(?P<{first}>\d\d?)[/.-](?P<{second}>\d\d?)[/.-]{_YEAR_AND_TIME}", _in_iso_order)


def _rewritten(text: pa.Array, pattern: str, rewrite: Callable[..., pa.Array]) -> pa.Array:
    """Of the cells that match, `rewrite` is given the pattern's groups, by name."""

    def change(some: pa.Array) -> pa.Array:
        groups = pc.extract_regex(some, pattern)
        return rewrite(**dict(zip(groups.type.names, groups.flatten(), strict=True)))

    return replaced_where(text, pc.match_substring_regex(text, pattern), change)


def _in_iso_order(year: pa.Array, month: pa.Array, day: pa.Array, time: pa.Array) -> pa.Array:
    if not pc.all(pc.ascii_is_decimal(month)).as_py():
        month = pc.index_in(pc.ascii_lower(pc.utf8_slice_codeunits(month, 0, 3)), pa.array(["", *_MONTHS]))
    days = concat(year, "-", pc.ascii_lpad(month.cast(pa.string()), 2, "0"), "-", pc.ascii_lpad(day, 2, "0"))
    checked_cast(days, pa.date32())
    return concat(days, time)


def _in_24_hours(day: pa.Array, hour: pa.Array, rest: pa.Array, half: pa.Array) -> pa.Array:
    hours = hour.cast(pa.int64()).to_numpy() % 12 + 12 * as_mask(matches(half, "[Pp]"))
    return concat(day, pa.array(hours).cast(pa.string()), rest)


def parse_duration(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """A count of the type's unit, or hours, minutes and seconds, as in `36:00:00`."""

    def count(sign: pa.Array, hours: pa.Array, rest: pa.Array) -> pa.Array:
        within_hour = parse_iso(concat("1970-01-01 00:", rest), pa.timestamp(kind.unit))
        with converting():
            whole_hours = pc.multiply(hours.cast(pa.int64()), 3600).view(pa.duration("s")).cast(kind)
            ticks = pc.add_checked(whole_hours.view(pa.int64()), within_hour.view(pa.int64()))
        return concat(sign, ticks.cast(pa.string()))

    return parse_number(_rewritten(text, _ELAPSED, count), pa.int64()).view(kind)


@dataclass(frozen=True)
class DateFormat:
    pattern: str
    latest_year: int | None = None
    """The last year that two digits can stand for."""

    @property
    def type(self) -> pa.DataType:
        if not re.search("%[HIMSTRf]", self.pattern):
            return pa.date32()
        return pa.timestamp("us", "UTC" if "%z" in self.pattern else None)

    def with_times_of_day(self) -> list["DateFormat"]:
        times = (" %H:%M", " %H:%M:%S") if self.type == pa.date32() and self.pattern != EXCEL else ()
        return [self, *(replace(self, pattern=self.pattern + time) for time in times)]

    @property
    def has_short_year(self) -> bool:
        return bool(re.search("%[yD]", self.pattern))

    @property
    def order(self) -> str | None:
        """That of day and month, where both are numbers and come before the year."""
        found = re.match(r"%[de]\W*(%m)|%m\W*%[de]|%D", self.pattern)
        return None if found is None else DAY_FIRST if found[1] else MONTH_FIRST

    def attempt(self, cells: Cells) -> pa.Array:
        """The values as ISO text, and NULL where they are not in this format."""
        pattern, text = self.pattern, cells.bare
        if pattern == EXCEL:
            return _from_serials(text, counts_from_1904=cells.counts_from_1904).cast(pa.string())
        if re.fullmatch("(%[YymdHMS])+", pattern):
            # With nothing between the parts, strptime would find a date in almost any number.
            is_whole = pc.equal(pc.binary_length(text), len(datetime(2000, 1, 1).strftime(pattern)))
            text = pc.if_else(is_whole, text, None)
        with converting():
            zoned = _python_strptime(text, pattern) if "%f" in pattern else pc.strptime(text, pattern, "s", True)
        instants = zoned.view(pa.timestamp(zoned.type.unit))
        years = pc.year(instants)
        iso = pc.if_else(pc.greater_equal(years, 100), instants.cast(pa.string()), None)  # %Y takes "30" for 30.
        if self.latest_year and self.has_short_year:
            years = self.latest_year - (self.latest_year - years.fill_null(0).to_numpy()) % 100
            iso = concat(pa.array(years).cast(pa.string()), pc.utf8_slice_codeunits(iso, 4))
        return concat(iso, "Z") if "%z" in pattern else iso


def formatted_dates(kind: pa.DataType, groups: Sequence[Sequence[DateFormat]], *, or_iso: bool) -> Candidates:
    """Each group is one `--date-format`. Where several disagree, a column must fit just one of them."""

    def reading(formats: Sequence[DateFormat]) -> Reading:
        def parse(cells: Cells) -> pa.Array:
            return parse_temporal(_as_iso(cells, formats, or_iso), kind)

        return Reading(kind, parse, style=repr(formats), doubt=_century_doubt(formats))

    def undecided(one: Sequence[DateFormat], other: Sequence[DateFormat]) -> Reading:
        def differing(cells: Cells) -> pa.Array:
            return pc.not_equal(_as_iso(cells, one, or_iso), _as_iso(cells, other, or_iso))

        doubt = Doubt(differing, "fits two of the formats, as different dates", "Pass only the one that is meant")
        return Reading(kind, lambda cells: pa.nulls(len(differing(cells)), kind), style="undecided", doubt=doubt)

    together = reading([each for group in groups for each in group])
    alone = map(reading, groups) if len(groups) > 1 else ()
    return (together, *(undecided(*pair) for pair in combinations(groups, 2)), *alone)


def _as_iso(cells: Cells, formats: Sequence[DateFormat], or_iso: bool) -> pa.Array:
    """Each cell must be in one of the formats, and mean the same in all that it is in."""
    iso, *others = (each.attempt(cells) for each in formats)
    for other in others:
        require(pc.equal(iso, other))
        iso = pc.coalesce(iso, other)
    if or_iso:
        iso = pc.if_else(matches(cells.bare, ISO_TIMESTAMP), cells.bare, iso)
    if iso.null_count > cells.bare.null_count:
        raise ConversionError
    return iso


def _century_doubt(formats: Sequence[DateFormat]) -> Doubt | None:
    """strptime puts 00 to 68 in this century, which is wrong for a date of birth."""
    if not (short := [each for each in formats if each.has_short_year and not each.latest_year]):
        return None
    far_ahead = str(date.today().year + 2)

    def in_future(cells: Cells) -> pa.Array:
        return reduce(pc.or_kleene, (pc.greater_equal(each.attempt(cells), far_ahead) for each in short))

    return Doubt(in_future, "could be of this century or the last", f"Pass {_century_flags()}")


def _century_flags() -> str:
    return f"--latest-year {date.today().year} if these dates are past, or --latest-year 2068 if not"


def format_flags(cell: str) -> str:
    """A `--date-format` for each way to read a date such as 03/04/2030 or 25-Mar-57."""
    template = re.sub(r"\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?", _time_pattern, cell)
    template = re.sub(r"(?<![%a-zA-Z])[a-zA-Z]{3,}", lambda name: "%b" if len(name[0]) == 3 else "%B", template)
    is_named = "%b" in template.lower()
    year = "%Y" if re.search(r"\d{4}", template) else "%y"
    orders = [("%d", year)] if is_named else [("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d")]
    patterns = [reduce(lambda text, code: re.sub(r"\d+", code, text, count=1), order, template) for order in orders]
    fitting = [each for each in patterns if _python_strptime(pa.array([cell]), each)[0].is_valid] or patterns[:2]
    flags = " or ".join(f"--date-format {shlex.quote(each)}" for each in fitting)
    return f"{flags}, with {_century_flags()}" if year == "%y" else flags


def _time_pattern(time: re.Match[str]) -> str:
    seconds = ":%S" if time[1] else ""
    return f"%I:%M{seconds}{time[2][:-2]}%p" if time[2] else f"%H:%M{seconds}"


def _from_serials(text: pa.Array, *, counts_from_1904: bool) -> pa.Array:
    days = pc.if_else(matches(text, r"[1-9]\d{1,6}(?:\.\d+)?"), text, None).cast(pa.float64())
    if counts_from_1904:
        days = pc.add(days, _DAYS_FROM_1900_TO_1904)
    is_date = pc.and_(pc.greater_equal(days, _SERIALS[0]), pc.less(days, _SERIALS[1]))
    milliseconds = pc.round(pc.multiply(pc.subtract(days, _SERIAL_OF_1970), 86_400_000))
    return pc.if_else(is_date, milliseconds, None).cast(pa.int64()).view(pa.timestamp("ms"))


def _python_strptime(text: pa.Array, pattern: str) -> pa.Array:
    """Arrow's strptime has no fractions of a second."""

    def parse(value: str) -> datetime | None:
        try:
            parsed = datetime.strptime(value, pattern)
            return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
        except (ValueError, OverflowError, re.error):
            return None

    encoded = text.dictionary_encode()
    return pa.array(map(parse, encoded.dictionary.to_pylist()), pa.timestamp("us")).take(encoded.indices)
