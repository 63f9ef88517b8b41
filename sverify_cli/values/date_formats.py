"""Dates as `--date-format` describes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.conversion import ConversionError, converting
from sverify_cli.values.cells import Cells, matches, replaced_where, require
from sverify_cli.values.readings import Remark
from sverify_cli.values.times import ISO_TIMESTAMP

EXCEL = "excel"
_NO_TEXT = pa.scalar(None, pa.string())
# Before March 1900, Excel counts a leap day that never was.
_SERIALS = (61, 2_958_466)
_SERIAL_OF_1970 = 25_569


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

    def attempt(self, text: pa.Array) -> pa.Array:
        """The values as ISO text, and NULL where they are not in this format."""
        pattern = self.pattern
        if pattern == EXCEL:
            return _from_serials(text).cast(pa.string())
        if re.fullmatch("(%[YymdHMS])+", pattern):
            # With nothing between the parts, strptime would find a date in almost any number.
            is_whole = pc.equal(pc.binary_length(text), len(datetime(2000, 1, 1).strftime(pattern)))
            text = pc.if_else(is_whole, text, _NO_TEXT)
        with converting():
            zoned = _python_strptime(text, pattern) if "%f" in pattern else pc.strptime(text, pattern, "s", True)
        instants = zoned.view(pa.timestamp(zoned.type.unit))
        years = pc.year(instants)
        iso = pc.if_else(pc.greater_equal(years, 100), instants.cast(pa.string()), _NO_TEXT)  # %Y takes "30" for 30.
        if self.latest_year and self.has_short_year:
            years = pa.array(
                self.latest_year - (self.latest_year - years.fill_null(0).to_numpy()) % 100, pa.int64()
            ).cast(pa.string())
            iso = pc.binary_join_element_wise(years, pc.utf8_slice_codeunits(iso, 4), "")
        return pc.binary_join_element_wise(iso, "Z", "") if "%z" in pattern else iso


def from_formats(text: pa.Array, formats: Sequence[DateFormat]) -> pa.Array:
    """Values as ISO text. Each must be in one of the formats, and mean the same in all that it is in."""
    iso, *others = (each.attempt(text) for each in formats)
    for other in others:
        require(pc.equal(iso, other))
        iso = pc.coalesce(iso, other)
    if iso.null_count > text.null_count:
        raise ConversionError
    return iso


def from_formats_or_iso(text: pa.Array, formats: Sequence[DateFormat]) -> pa.Array:
    return replaced_where(text, pc.invert(matches(text, ISO_TIMESTAMP)), lambda local: from_formats(local, formats))


def century_remark(formats: Sequence[DateFormat]) -> Remark | None:
    """strptime puts 00 to 68 in this century, which is wrong for a date of birth."""
    if not (short := [each for each in formats if each.has_short_year and not each.latest_year]):
        return None
    year = date.today().year

    def not_far_ahead(cells: Cells) -> pa.Array:
        for each in short:
            require(pc.less(each.attempt(cells.bare), str(year + 2)))
        return cells.values

    return Remark(
        f"its two-digit year is read as one in the future. If these dates are past, pass --latest-year {year}; "
        "if not, --latest-year 2068",
        not_far_ahead,
    )


def _from_serials(text: pa.Array) -> pa.Array:
    days = pc.if_else(matches(text, r"[1-9]\d{1,6}(?:\.\d+)?"), text, _NO_TEXT).cast(pa.float64())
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
