"""A report as an Excel workbook: every row on the first sheet, and what is said of them on a second."""

import shutil
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter import Workbook  # type: ignore[import-untyped]
from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

from sverify_cli.errors import Refused
from sverify_cli.events import notice, progress
from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.excel_cells import ExcelColumn, Value
from sverify_cli.reports.legible import legible
from sverify_cli.reports.read_back import what_is_lost
from sverify_cli.reports.report import Pairs, Report
from sverify_cli.rows.buffers import single
from sverify_cli.rows.stream import Stream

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


def write_xlsx(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    table = _loaded(report)
    columns = [ExcelColumn.of(single(column)) for column in table.columns]
    for name, column in zip(table.column_names, columns, strict=True):
        _require_short(name, column.text)
    with TemporaryDirectory() as scratch:
        book = _Book(path := Path(scratch, "rows.xlsx"))
        book.add_rows(table.column_names, columns, _looks(table, report.pairs))
        if report.summary:
            book.add_summary(report)
        book.close()
        # Only a table has a digest. The rows of a change are read with the types of the table that takes them.
        if loss := what_is_lost(path, _SHEET, table, options.remembered, with_types=not report.summary):
            notice(loss)
        with path.open("rb") as file:
            shutil.copyfileobj(file, sink)


def _loaded(rows: Stream) -> pa.Table:
    if len(rows.layout) > _MOST_COLUMNS:
        raise Refused(f"an Excel sheet holds {_MOST_COLUMNS:,} columns, not {len(rows.layout):,}. {_CURE}", "too-large")
    batches, count = [], 0
    for batch in rows.batches:
        batches.append(batch)
        if (count := count + batch.num_rows) > MOST_ROWS:
            raise Refused(f"an Excel sheet holds {MOST_ROWS:,} rows, and there are more. {_CURE}", "too-large")
    return pa.Table.from_batches(batches, rows.schema)


def _require_short(name: str, text: pa.Array) -> None:
    suspects = text.filter(pc.greater(pc.utf8_length(text), _LONGEST_TEXT // 2)).to_pylist()
    if any(len(value.encode("utf-16-le")) > 2 * _LONGEST_TEXT for value in [name, *suspects]):
        raise Refused(
            f"column {name!r:.80} has text of more than {_LONGEST_TEXT:,} characters, which Excel would cut. {_CURE}",
            "too-large",
        )


def _looks(table: pa.Table, pairs: Pairs | None) -> np.ndarray[Any, np.dtype[np.uint8]]:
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

    def add_rows(self, names: list[str], columns: Sequence[ExcelColumn], looks: np.ndarray[Any, Any]) -> None:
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
