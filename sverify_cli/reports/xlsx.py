"""A report as an Excel workbook: every row on the first sheet, and what is said of them on a second.

A value that Excel would alter is written as its text. The workbook is then read back, to tell of any other loss.
"""

import shlex
import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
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
from sverify_cli.rows.bag import Stream
from sverify_cli.rows.buffers import Mask, as_mask, fixed_values, single
from sverify_cli.rows.change import differing_cells
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.values.render import as_text, shown

MOST_ROWS = 1_048_575  # Below the header.
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767  # In UTF-16 units.
_WIDEST_COLUMN = 50
_STEP = 2000
_SHEET = "rows"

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

_OTHER_ROWS = "the workbook does not read back as the same rows: {}. For an exact copy, write Parquet."
_MOST_NAMED = 5


def _native(array: pa.Array, text: pa.Array) -> tuple[pa.Array, str]:
    """Numbers, serial dates or booleans, with NULL where the text must stand, and the format that shows them."""
    kind = array.type
    if is_number(kind):
        places = min(getattr(kind, "scale", 0), _MOST_PLACES)
        return _numbers(text, kind), "General" if pa.types.is_floating(kind) else f"0.{'0' * places}".rstrip(".")
    # Excel has no time zones, so a moment keeps its Z as text.
    if pa.types.is_date(kind) or pa.types.is_time(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        return _serials(array)
    return array if kind == pa.bool_() else pa.nulls(len(array)), "General"


def _numbers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    numbers = text.cast(pa.float64())
    digits = pc.binary_length(pc.ascii_trim(pc.replace_substring_regex(text, r"[-.]|[eE].*", ""), "0"))
    size = np.abs(numbers.to_numpy(zero_copy_only=False))
    in_range = (size < (_LARGEST if pa.types.is_floating(kind) else 10**_DIGITS)) & ((size > _SMALLEST) | (size == 0))
    return _only(numbers, in_range & as_mask(pc.less_equal(digits, _DIGITS)))


def _serials(array: pa.Array) -> tuple[pa.Array, str]:
    """Days, whose fraction is good to the millisecond, and the format that shows them."""
    kind = array.type
    coarse = array.cast(pa.time32("ms") if pa.types.is_time(kind) else pa.timestamp("ms"), safe=False)
    is_exact = as_mask(pc.equal(coarse.cast(kind, safe=False), array))
    milliseconds = fixed_values(coarse, f"i{coarse.type.byte_width}")
    days = milliseconds / _DAY
    clock = "hh:mm:ss.000" if (milliseconds[is_exact] % 1000).any() else "hh:mm:ss"
    if pa.types.is_time(kind):
        return _only(pa.array(days), is_exact), clock
    shape = "yyyy-mm-dd" if pa.types.is_date(kind) else f"yyyy-mm-dd {clock}"
    return _only(pa.array(days + _EPOCH), is_exact & (days + _EPOCH >= _FIRST_DAY)), shape


def _only(values: pa.Array, kept: Mask) -> pa.Array:
    return pc.if_else(pa.array(kept, pa.bool_()), values, None)


def _values(native: pa.Array, text: pa.Array) -> Iterator[Value]:
    for start in range(0, len(text), _STEP):
        natives, texts = (side.slice(start, _STEP).to_pylist() for side in (native, text))
        yield from (written if value is None else value for value, written in zip(natives, texts, strict=True))


def write_xlsx(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    table = _loaded(report)
    with TemporaryDirectory() as scratch:
        book = _Book(path := Path(scratch, "rows.xlsx"))
        book.add_rows(table, _looks(table, report.pairs))
        if report.summary:
            book.add_summary(report)
        book.close()
        # Only a table has a digest. The rows of a change are read with the types of the table that takes them.
        if loss := _what_is_lost(path, table, options.remembered, with_types=not report.summary):
            notice(loss)
        with path.open("rb") as file:
            shutil.copyfileobj(file, sink)


def _loaded(rows: Stream) -> pa.Table:
    if len(rows.layout) > _MOST_COLUMNS:
        raise _too_large(f"an Excel sheet holds {_MOST_COLUMNS:,} columns, not {len(rows.layout):,}.")
    batches, count = [], 0
    for batch in rows.batches:
        batches.append(batch)
        if (count := count + batch.num_rows) > MOST_ROWS:
            raise _too_large(f"an Excel sheet holds {MOST_ROWS:,} rows, and there are more.")
    return pa.Table.from_batches(batches, rows.schema)


def _require_short(name: str, text: pa.Array) -> None:
    suspects = text.filter(pc.greater(pc.utf8_length(text), _LONGEST_TEXT // 2)).to_pylist()
    if any(len(value.encode("utf-16-le")) > 2 * _LONGEST_TEXT for value in [name, *suspects]):
        raise _too_large(f"column {name!r:.80} has text of over {_LONGEST_TEXT:,} characters, which Excel would cut.")


def _too_large(problem: str) -> Refused:
    return Refused(problem, "too-large", hint="Write CSV or Parquet.")


def _looks(table: pa.Table, pairs: PairedChange | None) -> NDArray[np.uint8]:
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

    def add_rows(self, table: pa.Table, looks: NDArray[np.uint8]) -> None:
        sheet, columns, shapes = self._book.add_worksheet(_SHEET), [], []
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), table.num_columns - 1)
        for number, (name, array) in enumerate(zip(table.column_names, map(single, table.columns), strict=True)):
            _require_short(name, text := as_text(array))
            native, shape = _native(array, text)
            longest = max(pc.max(pc.utf8_length(text)).as_py() or 0, len(shape), len(name) + 2)
            sheet.set_column(number, number, min(longest + 2, _WIDEST_COLUMN))
            self._put(sheet, 0, number, name, _HEADER)
            columns.append(_values(native, text))
            shapes.append(shape)
        with progress("writing the workbook", len(table)) as advance:
            for row, values in enumerate(zip(*columns, strict=True)):
                for number, cell in enumerate(zip(values, looks[row].tolist(), shapes, strict=True)):
                    self._put(sheet, row + 1, number, *cell)
                if not row % _STEP:
                    advance(_STEP)

    def add_summary(self, report: Report) -> None:
        sheet = self._book.add_worksheet("summary")
        sheet.set_column(0, 1, _WIDEST_COLUMN // 2)
        above = [("Compared", legible(report.title)), ("Result", report.summary), *report.details.items(), ()]
        counts: list[tuple[Value, ...]] = [("Column", "Updates"), *report.columns.items()] if report.columns else []
        for row, values in enumerate([*above, *counts]):
            for number, value in enumerate(values):
                self._put(sheet, row, number, value, _HEADER if row == len(above) else _PLAIN)

    def close(self) -> None:
        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None

    def _put(self, sheet: Any, row: int, column: int, value: Value, look: int, shape: str = "General") -> None:
        if isinstance(value, str):  # `sheet.write` would make formulas and links of text.
            sheet.write_string(row, column, value, self._format(look, None))
        elif value is not None or look != _PLAIN:
            sheet.write(row, column, value, self._format(look, shape))

    def _new_format(self, look: int, shape: str | None) -> Any:
        """Text, which has no shape, is marked as if typed after an apostrophe, so it stays text when it is edited."""
        return self._book.add_format(_LOOKS[look] | ({"num_format": shape} if shape else {"quote_prefix": True}))


def _what_is_lost(path: Path, rows: pa.Table, remembered: Mapping[str, Any], *, with_types: bool) -> str | None:
    """A notice, if reading it into the rows' own table, or `with_types` into a new one, would give another digest."""
    options, target = ReadOptions(sheet=_SHEET).over(remembered), Target(rows.schema)
    try:
        grid = read_grid(Delivery([LocalFile("the workbook", path)]), target, options)
        back = load(grid, target, options, Findings()).table()
        inferred = load(grid, Target(), options, Findings()).schema if with_types else rows.schema
    except SverifyError as error:
        return _OTHER_ROWS.format(f"it is refused, as {error.problem.rstrip('.')}")
    if len(back) != len(rows):
        return _OTHER_ROWS.format(f"{len(rows) - len(back):,} of them look like no row, as empty ones at the end do")
    if (differs := differing_cells(rows, back)).any():
        row, column = divmod(int(differs.argmax()), rows.num_columns)
        was, now = (shown(table.column(column).slice(row, 1).combine_chunks())[0] for table in (rows, back))
        first = f"in row {row + 2}, column {rows.column_names[column]!r}, {was} becomes {now}"
        return _OTHER_ROWS.format(f"{first}, and {differs.sum():,} cell(s) change in all")
    if retyped := [field for field, other in zip(rows.schema, inferred, strict=True) if field.type != other.type]:
        flag = shlex.quote(f"{retyped[0].name}={type_name(retyped[0].type)}")
        names = listed(field.name for field in retyped[:_MOST_NAMED]) + (" and more" if retyped[_MOST_NAMED:] else "")
        return (
            f"the workbook keeps every value, but not the type of {names}. To read it into a new table with the same "
            f"digest, give each its type, as in --type {flag}."
        )
    return None
