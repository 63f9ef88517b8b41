"""A report as an Excel workbook: every row on the first sheet, and what is said of them on a second.

A value that Excel would alter is written as its text. The workbook is then read back, to tell of any other loss.
"""

import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter import Workbook  # type: ignore[import-untyped]
from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

from sverify_cli.compare.pairing import PairedChange
from sverify_cli.errors import Refused, SverifyError, listed
from sverify_cli.events import notice, progress
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions, WriteOptions
from sverify_cli.formats.read import load, read_grid
from sverify_cli.formats.target import Target
from sverify_cli.locations.local import LocalFile
from sverify_cli.reports.report import Report, legible
from sverify_cli.rows.buffers import Mask, as_mask, fixed_values, single
from sverify_cli.rows.keyed import differing_cells
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.values.render import as_text, shown

MOST_ROWS = 1_048_575  # Below the header.
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767  # In UTF-16 units.
_WIDEST_COLUMN = 50
_STEP = 2000
_SHEET = "rows"
_CURE = "Write CSV or Parquet."

_PLAIN, _DELETED, _INSERTED, _BEFORE, _AFTER, _HEADER = range(6)
_LOOKS: dict[int, dict[str, Any]] = {
    _PLAIN: {},
    _DELETED: {"bg_color": "#FFE3E0"},
    _INSERTED: {"bg_color": "#D6F8DE"},
    _BEFORE: {"bg_color": "#FFF3B8", "font_strikeout": True},
    _AFTER: {"bg_color": "#FFF3B8", "bold": True},
    _HEADER: {"bg_color": "#E8EBEE", "bold": True, "bottom": 1},
}

Value = str | float | bool | None

_DIGITS = 15
_MOST_PLACES = 30
_SMALLEST, _LARGEST = 1e-307, 1e307
_DAY = 86_400_000
_EPOCH = 25_569  # The serial of 1970-01-01.
_FIRST_DAY = 61  # 1900-03-01. Programs disagree on earlier serials, because Excel takes 1900 for a leap year.
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_OTHER_ROWS = "the workbook does not read back as the same rows"
_FOR_A_COPY = "For an exact copy, write Parquet."
_MOST_NAMED = 5


@dataclass(frozen=True)
class _ExcelColumn:
    text: pa.Array
    native: pa.Array
    """Numbers, serial dates or booleans. NULL where the text must stand."""
    number_format: str = "General"

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        kind, text = array.type, as_text(array)
        if kind == pa.bool_():
            return cls(text, array)
        if is_number(kind):
            places = min(getattr(kind, "scale", 0), _MOST_PLACES)
            shape = "General" if pa.types.is_floating(kind) else f"0.{'0' * places}".rstrip(".")
            return cls(text, _numbers(text, kind), shape)
        # Excel has no time zones, so a moment keeps its Z as text.
        if pa.types.is_date(kind) or pa.types.is_time(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
            return cls(text, *_serials(array))
        return cls(text, pa.nulls(len(array)))

    def values(self, start: int, count: int) -> list[Value]:
        texts, natives = (side.slice(start, count).to_pylist() for side in (self.text, self.native))
        return [text if native is None else native for text, native in zip(texts, natives, strict=True)]


def _numbers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    numbers = text.cast(pa.float64())
    digits = pc.binary_length(pc.ascii_trim(pc.replace_substring_regex(text, r"[-.]|[eE].*", ""), "0"))
    size = np.abs(numbers.to_numpy(zero_copy_only=False))
    in_range = (size < (_LARGEST if pa.types.is_floating(kind) else 10**_DIGITS)) & ((size > _SMALLEST) | (size == 0))
    return _only(numbers, in_range & as_mask(pc.less_equal(digits, _DIGITS)))


def _serials(array: pa.Array) -> tuple[pa.Array, str]:
    """Days, whose fraction is good to the millisecond, and the format that shows them."""
    kind = array.type
    ticks = fixed_values(array, f"i{kind.byte_width}").astype(np.int64)
    per_second = _TICKS_PER_SECOND[getattr(kind, "unit", "ms")]
    seconds, rest = np.divmod(ticks * _DAY if kind == pa.date32() else ticks, per_second)
    milliseconds, finer = np.divmod(rest * 1000, per_second)
    days = (seconds * 1000 + milliseconds) / _DAY
    is_exact = as_mask(array.is_valid()) & (finer == 0)
    clock = "hh:mm:ss.000" if milliseconds[is_exact].any() else "hh:mm:ss"
    if pa.types.is_time(kind):
        return _only(pa.array(days), is_exact), clock
    shape = "yyyy-mm-dd" if pa.types.is_date(kind) else f"yyyy-mm-dd {clock}"
    return _only(pa.array(days + _EPOCH), is_exact & (days + _EPOCH >= _FIRST_DAY)), shape


def _only(values: pa.Array, kept: Mask) -> pa.Array:
    return pc.if_else(pa.array(kept, pa.bool_()), values, None)


def write_xlsx(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    table = _loaded(report)
    columns = [_ExcelColumn.of(single(column)) for column in table.columns]
    for name, column in zip(table.column_names, columns, strict=True):
        _require_short(name, column.text)
    with TemporaryDirectory() as scratch:
        book = _Book(path := Path(scratch, "rows.xlsx"))
        book.add_rows(table.column_names, columns, _looks(table, report.pairs))
        if report.summary:
            book.add_summary(report)
        book.close()
        # Only a table has a digest. The rows of a change are read with the types of the table that takes them.
        if loss := _what_is_lost(path, _SHEET, table, options.remembered, with_types=not report.summary):
            notice(loss)
        with path.open("rb") as file:
            shutil.copyfileobj(file, sink)


def _loaded(rows: Stream) -> pa.Table:
    if len(rows.layout) > _MOST_COLUMNS:
        raise Refused(
            f"an Excel sheet holds {_MOST_COLUMNS:,} columns, not {len(rows.layout):,}.", "too-large", hint=_CURE
        )
    batches, count = [], 0
    for batch in rows.batches:
        batches.append(batch)
        if (count := count + batch.num_rows) > MOST_ROWS:
            raise Refused(f"an Excel sheet holds {MOST_ROWS:,} rows, and there are more.", "too-large", hint=_CURE)
    return pa.Table.from_batches(batches, rows.schema)


def _require_short(name: str, text: pa.Array) -> None:
    suspects = text.filter(pc.greater(pc.utf8_length(text), _LONGEST_TEXT // 2)).to_pylist()
    if any(len(value.encode("utf-16-le")) > 2 * _LONGEST_TEXT for value in [name, *suspects]):
        raise Refused(
            f"column {name!r:.80} has text of more than {_LONGEST_TEXT:,} characters, which Excel would cut.",
            "too-large",
            hint=_CURE,
        )


def _looks(table: pa.Table, pairs: PairedChange | None) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """For each cell. The rows of a change are its deletes, both rows of each update, and its inserts."""
    looks = np.full(table.shape, _PLAIN, np.uint8)
    if pairs is not None:
        start, end = len(pairs.deletes), len(table) - len(pairs.inserts)
        looks[:start], looks[end:] = _DELETED, _INSERTED
        looks[start:end:2, 1:][pairs.changed] = _BEFORE
        looks[start + 1 : end : 2, 1:][pairs.changed] = _AFTER
    return looks


class _Book:
    """XlsxWriter takes a cell at a time, so this loops over rows. A sheet has at most a million."""

    def __init__(self, path: Path) -> None:
        self._book = Workbook(path, {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True})
        self._book.set_properties({"created": datetime(2000, 1, 1, tzinfo=UTC)})  # The same rows, the same bytes.
        self._format = cache(self._new_format)

    def add_rows(self, names: list[str], columns: Sequence[_ExcelColumn], looks: np.ndarray[Any, Any]) -> None:
        sheet = self._book.add_worksheet(_SHEET)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(looks), len(names) - 1)
        for number, (name, column) in enumerate(zip(names, columns, strict=True)):
            longest = max(pc.max(pc.utf8_length(column.text)).as_py() or 0, len(column.number_format), len(name) + 2)
            sheet.set_column(number, number, min(longest + 2, _WIDEST_COLUMN))
            self._put(sheet, 0, number, name, _HEADER)
        shapes = [column.number_format for column in columns]
        with progress("writing the workbook", len(looks)) as advance:
            for start in range(0, len(looks), _STEP):
                rows = zip(*(column.values(start, _STEP) for column in columns), strict=True)
                for row, cells in enumerate(zip(rows, looks[start : start + _STEP].tolist(), strict=True), start + 1):
                    for number, (value, look, shape) in enumerate(zip(*cells, shapes, strict=True)):
                        self._put(sheet, row, number, value, look, shape)
                advance(_STEP)

    def add_summary(self, report: Report) -> None:
        sheet = self._book.add_worksheet("summary")
        sheet.set_column(0, 1, _WIDEST_COLUMN // 2)
        for row, (look, *values) in enumerate(_summary_rows(report)):
            for number, value in enumerate(values):
                self._put(sheet, row, number, value, look)

    def close(self) -> None:
        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None

    def _put(self, sheet: Any, row: int, column: int, value: Value, look: int, shape: str = "General") -> None:
        """Never `sheet.write`, which makes formulas and links of text."""
        if isinstance(value, str):
            sheet.write_string(row, column, value, self._format(look, None))
        elif isinstance(value, bool):
            sheet.write_boolean(row, column, value, self._format(look, shape))
        elif value is not None:
            sheet.write_number(row, column, value, self._format(look, shape))
        elif look != _PLAIN:
            sheet.write_blank(row, column, None, self._format(look, shape))

    def _new_format(self, look: int, shape: str | None) -> Any:
        """Text, which has no shape, is marked as if typed after an apostrophe, so it stays text when it is edited."""
        return self._book.add_format(_LOOKS[look] | ({"num_format": shape} if shape else {"quote_prefix": True}))


def _summary_rows(report: Report) -> Iterator[tuple[Any, ...]]:
    yield _PLAIN, "Compared", legible(report.title)
    yield _PLAIN, "Result", report.summary
    yield from ((_PLAIN, label, text) for label, text in report.details.items())
    if report.columns:
        yield (_PLAIN,)
        yield _HEADER, "Column", "Updates"
        yield from ((_PLAIN, name, count) for name, count in report.columns.items())


def _what_is_lost(
    path: Path, sheet: str, rows: pa.Table, remembered: Mapping[str, Any], *, with_types: bool
) -> str | None:
    """A notice, if reading it into the rows' own table, or `with_types` into a new one, would give another digest."""
    options, target = ReadOptions(sheet=sheet).over(remembered), Target(rows.schema)
    try:
        grid = read_grid(Delivery([LocalFile("the workbook", path)]), target, options)
        back = load(grid, target, options, Findings()).table()
        inferred = load(grid, Target(), options, Findings()).schema if with_types else rows.schema
    except SverifyError as error:
        return f"{_OTHER_ROWS}. {_FOR_A_COPY} Reading it says: {error}"
    if len(back) != len(rows):
        return (
            f"{_OTHER_ROWS}: {len(rows) - len(back):,} of them look like no row, as empty ones at the end do. "
            f"{_FOR_A_COPY}"
        )
    if (differs := differing_cells(rows, back)).any():
        row, column = divmod(int(differs.argmax()), rows.num_columns)
        was, now = (shown(table.column(column).slice(row, 1).combine_chunks())[0] for table in (rows, back))
        return (
            f"{_OTHER_ROWS}: in row {row + 2}, column {rows.column_names[column]!r}, {was} becomes {now}, "
            f"and {differs.sum():,} cell(s) change in all. {_FOR_A_COPY}"
        )
    if retyped := [field for field, other in zip(rows.schema, inferred, strict=True) if field.type != other.type]:
        flag = shlex.quote(f"{retyped[0].name}={type_name(retyped[0].type)}")
        names = listed(field.name for field in retyped[:_MOST_NAMED]) + (" and more" if retyped[_MOST_NAMED:] else "")
        return (
            f"the workbook keeps every value, but not the type of {names}. To read it into a new table with the same "
            f"digest, give each its type, as in --type {flag}."
        )
    return None
