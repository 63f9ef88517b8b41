"""One sheet of an Excel workbook. Cells become the text that a CSV export would hold, and are read the same way.

They come from calamine and, where that is silent or wrong, from the XML itself.
"""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol  # type: ignore[import-untyped]

from sverify_cli.errors import UnreadableInput, listed, suggestion
from sverify_cli.formats.footer import footer_length
from sverify_cli.formats.grid import EMPTY_ROW, Block, Grid, Place, Stray
from sverify_cli.formats.header import SAMPLE_ROWS, Top, filled, find_header, known_header, read_header, skips_to_try
from sverify_cli.formats.number_formats import cell_at, format_codes, formatted_cells, units_of
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.seekable import unless_broken
from sverify_cli.values.cells import Cells, blank_rows, nulled

Rows = list[list[Any]]

# A sheet is held in memory whole, with its empty cells.
MOST_XML = 2 << 30
MOST_CELLS = 100_000_000
_MOST_EXPANSION, _FREE_XML = 200, 100 << 20
_MOST_CELLS_IN_A_GAP, _LEAST_GAP = 1_000_000, 500

# calamine gives a formula that was never calculated as an empty cell.
_FORMULA = re.compile(rb"<c\b([^>]*)(?<!/)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v>([^<]*)</v>)?\s*</c>")
_NEGATIVE_CELL = re.compile(rb'<c\b(?=[^>]*\bs=")([^>]*\br="[^>]*)>\s*<v>-')
_FILLED_CELL = re.compile(rb'c (?:[^>]*? )??r="([A-Z]{1,3}\d{1,7})"[^>/]*>(?!</)')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_WORKBOOK = "xl/workbook.xml"
_MOST_LINES_OF_NOTES = 20
_DECLARED_TOTALS = Stray("holds the totals of an Excel table")


@dataclass(frozen=True)
class Area:
    name: str
    rows: range
    columns: range
    sheet: str = ""
    total_rows: int = 0
    """Of an Excel table, how many of its last rows it declares to be totals."""


@dataclass(frozen=True)
class Sheet:
    label: str
    rows: Rows
    formatted: dict[tuple[int, int], Any]
    """By row and column, the cells that their format shows as another value."""
    units: dict[tuple[int, int], str]
    merges: list[Area]
    tables: list[str]
    totals: list[int]


class Workbook:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._unless_broken = partial(unless_broken, file.label, "an xlsx workbook")
        with self._unless_broken():
            self._archive = zipfile.ZipFile(file.file)
            self._require_workbook()
            file.file.seek(0)
            self._calamine = CalamineWorkbook.from_filelike(file.file)
            self._settings = ElementTree.fromstring(self._archive.read(_WORKBOOK))
            linked = self._linked(_WORKBOOK)
            self._paths = {
                sheet.get("name", ""): linked[link]
                for sheet in self._settings.iterfind(".//{*}sheet")
                for key, link in sheet.items()
                if key.endswith("}id") and link in linked
            }
            self.tables = dict(self._tables())
        self.names: list[str] = self._calamine.sheet_names
        self.visible = [
            sheet.name
            for sheet in self._calamine.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        self.counts_from_1904 = self._is_set("workbookPr", "date1904")

    def top(self, name: str, count: int) -> Rows:
        with self._unless_broken():
            return self._open(name)[1].to_python(nrows=count)

    def sheet(self, wanted: str) -> Sheet:
        """By its name, or by that of a table in it. Then all other cells are empty."""
        name = wanted if wanted in self.names else self.tables[wanted].sheet
        tables = {key: table for key, table in self.tables.items() if table.sheet == name and wanted in (name, key)}
        with self._unless_broken():
            (xml, cells), label = self._open(name), self._label(name)
            rows: Rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
            self._require_results(xml, label)
            _require_no_early_dates(rows, xml, label)
            codes = format_codes(self._optional("xl/styles.xml"))
            formatted, units = dict(formatted_cells(codes, xml, rows)), units_of(codes, xml)
            merges = [_area(name.decode()) for name in _MERGED.findall(xml)]
        if wanted != name:
            area = tables[wanted]
            rows = [
                [cell if row in area.rows and column in area.columns else "" for column, cell in enumerate(cells)]
                for row, cells in enumerate(rows)
            ]
            formatted = {at: value for at, value in formatted.items() if rows[at[0]][at[1]] != ""}
        totals = [row for table in tables.values() for row in table.rows[len(table.rows) - table.total_rows :]]
        return Sheet(label, rows, formatted, units, merges, list(tables), totals)

    def _label(self, name: str) -> str:
        return f"{self._file.label}, sheet {name!r}"

    def _is_set(self, element: str, attribute: str) -> bool:
        return any(each.get(attribute) in ("1", "true") for each in self._settings.iterfind(f"{{*}}{element}"))

    def _optional(self, path: str) -> bytes:
        return self._archive.read(path) if path in self._archive.namelist() else b"<none/>"

    def _linked(self, path: str, kind: str = "") -> dict[str, str]:
        """The paths of the parts that this one refers to, by their ids."""
        folder, name = posixpath.split(path)
        return {
            each.get("Id", ""): posixpath.normpath(posixpath.join(folder, each.get("Target", ""))).lstrip("/")
            for each in ElementTree.fromstring(self._optional(f"{folder}/_rels/{name}.rels"))
            if each.get("Type", "").endswith(kind)
        }

    def _tables(self) -> Iterator[tuple[str, Area]]:
        for sheet, path in self._paths.items():
            for link in self._linked(path, "/table").values():
                table = ElementTree.fromstring(self._archive.read(link))
                area, totals = _area(table.get("ref", "")), int(table.get("totalsRowCount", 0))
                yield table.get("displayName", ""), replace(area, sheet=sheet, total_rows=totals)

    def _require_workbook(self) -> None:
        label = self._file.label
        if _WORKBOOK not in self._archive.namelist():
            hint = "Save an .ods or .xlsb file as .xlsx or CSV, and give a zip archive by itself."
            raise UnreadableInput(f"{label} is a zip archive or a document, but no xlsx workbook.", hint=hint)
        size = sum(entry.file_size for entry in self._archive.infolist())
        if size > min(MOST_XML, max(_FREE_XML, _MOST_EXPANSION * self._file.size)):
            limit = f"the limit of {MOST_XML >> 30} GiB or {_MOST_EXPANSION} times its size"
            raise UnreadableInput(f"{label} expands to {size >> 20:,} MiB, more than {limit}.", hint="Save it as CSV.")

    def _open(self, name: str) -> tuple[bytes, CalamineSheet]:
        """A sheet is checked before calamine sees it, which would fill in every cell up to the farthest."""
        _require_compact(xml := self._archive.read(self._paths[name]), self._label(name))
        return xml, self._calamine.get_sheet_by_name(name, load_merged_cells=False)

    def _require_results(self, xml: bytes, label: str) -> None:
        """Libraries store nothing, or 0 all down a column, and ask the next program to calculate the results."""
        formulas = _FORMULA.findall(xml) if b"<f" in xml else []
        lacking = [cell for cell, result in formulas if not result and b't="str"' not in cell]
        if self._is_set("calcPr", "fullCalcOnLoad"):
            calculated = {cell_at(cell)[2] for cell, result in formulas if result != b"0"}
            lacking += [cell for cell, _ in formulas if cell_at(cell)[2] not in calculated]
        if lacking:
            problem = f"{label}, cell {cell_at(lacking[0])[0]}: a formula with no result."
            raise UnreadableInput(problem, hint="Open the workbook and save it again.")


def _require_compact(xml: bytes, label: str) -> None:
    cells = pa.array(_FILLED_CELL.findall(xml), pa.string())
    if not len(cells):
        return
    letters = pc.ascii_rtrim(cells, "0123456789").dictionary_encode()
    numbers = [xl_cell_to_rowcol(f"{each}1")[1] + 1 for each in letters.dictionary.to_pylist()]
    columns = np.take(numbers, letters.indices)
    rows = pc.ascii_ltrim(cells, "ABCDEFGHIJKLMNOPQRSTUVWXYZ").cast(pa.int64()).to_numpy()
    height, width = int(rows.max()), int(columns.max())
    for positions, across in ((rows, width), (columns, height)):
        used = np.flatnonzero(np.bincount(positions))
        gaps = np.diff(used, prepend=0)
        if gaps.max() >= _LEAST_GAP and gaps.max() * across >= _MOST_CELLS_IN_A_GAP:
            stray = cells[int(np.argmax(positions == used[gaps.argmax()]))]
            problem = f"lies far outside the table, which it would stretch to {height:,} rows of {width:,} columns"
            raise UnreadableInput(f"{label}, cell {stray} {problem}.", hint="Delete it, or choose another --sheet.")
    if height * width > MOST_CELLS:
        problem = f"{label} reaches to cell {cells[-1]}, past the limit of {MOST_CELLS:,} cells."
        raise UnreadableInput(problem, hint="Save it as CSV.")


def _require_no_early_dates(rows: Rows, xml: bytes, label: str) -> None:
    """calamine gets them wrong without a word."""
    for cell, row, column in map(cell_at, _NEGATIVE_CELL.findall(xml)):
        if isinstance(rows[row][column], datetime.time | datetime.date):
            raise UnreadableInput(f"{label}, cell {cell}: Excel has no date before 1900.", hint="Store it as text.")


def _area(name: str) -> Area:
    first, _, last = name.partition(":")
    (top, left), (bottom, right) = xl_cell_to_rowcol(first), xl_cell_to_rowcol(last or first)
    return Area(name, range(top, bottom + 1), range(left, right + 1))


def read_xlsx(file: TextFile, naming: Naming) -> Grid:
    options, workbook = naming.options, Workbook(file)
    sheet = workbook.sheet(_choose_sheet(workbook, file.label, naming))
    rows, label = sheet.rows, sheet.label
    if len(sheet.tables) > 1 and not naming.expected and options.skip_rows is None:
        raise UnreadableInput(f"{label} has the tables {listed(sheet.tables)}.", hint="Choose one with --sheet.")
    prefix = options.usual("comment")
    comments = {n for n, row in enumerate(rows) if row and str(row[0]).startswith(prefix)} if prefix else set()
    for number in comments:
        rows[number] = [""] * len(rows[number])
    by_skip = {skip: [_top(rows, skip, label)] for skip in skips_to_try(naming)}
    top, number = find_header(by_skip, lambda tops: tops, naming, file.findings)
    if not any(map(filled, top.rows)):
        raise UnreadableInput(f"{label} has no header row.", hint="Check --sheet and --skip-rows.")
    header = read_header(top, number, naming, file.findings)
    start = top.skip_to(number) + (header.written is not None)
    end = _before_padding(rows, start, len(rows))
    strays = {row: _DECLARED_TOTALS for row in sheet.totals if options.usual("skip_footer") != 0}
    if count := options.usual("skip_footer"):
        cut = max(start, end - count)
        closing, above = list(map(_texts, rows[cut:end])), _texts(rows[cut - 1]) if cut > start else []
        length, doubt = footer_length(closing, above, lambda row: True, options, file)
        end = _before_padding(rows, start, end - length)
        strays |= {end - 1: doubt} if doubt else {}
    numbers = [number for number in range(start, end) if number not in comments]
    width, last_line = len(rows[0]), _before_padding(rows, 0, len(rows))
    if width > len(header.names) or (width < len(header.names) and not options.usual("pad_short_rows")):
        hint = "Name each with --columns. If the last are empty, pass --pad-short-rows."
        raise UnreadableInput(f"{label} has {width} column(s), not {len(header.names)}.", hint=hint)

    def place(row: int) -> Place:
        return Place(label, numbers[row] + 1, "row {}")

    def grid(rows: Rows, strays: dict[int, Stray]) -> Grid:
        body = [rows[number] for number in numbers]
        values = [*zip(*body, strict=True), *[("",) * len(body)] * len(header.names)][: len(header.names)]
        units = ([sheet.units.get((row, column), "") for row in numbers] for column in range(len(values)))
        columns = [_cells(*each, options, workbook) for each in zip(values, units, strict=True)]
        named = header.named(columns, place)
        found = {row: strays[number] for row, number in enumerate(numbers) if number in strays}
        empty = [row for row in blank_rows(columns).tolist() if len(named) > 1 and not filled(_texts(body[row]))]
        found |= header.strays_in(columns) | dict.fromkeys(empty, EMPTY_ROW)
        block = Block(named, place, strays=found, last_line=lambda: last_line)
        return Grid(label, list(named), lambda: iter([lambda: block]))

    shown, unfilled = _as_shown(sheet, range(start, end), fills_all=options.fill_merged)
    as_written = None if shown is rows or options.fill_merged else partial(grid, rows, strays)
    return replace(grid(shown, unfilled | strays), as_written=as_written)


def _choose_sheet(workbook: Workbook, label: str, naming: Naming) -> str:
    """The name of a sheet, or of an Excel table."""
    names, options = [*workbook.names, *workbook.tables], naming.options
    if options.sheet is not None and options.sheet not in names:
        problem = f"{label} has no sheet or table {options.sheet!r}.{suggestion(options.sheet, names)}"
        raise UnreadableInput(problem, hint=f"It has {listed(names)}.")
    if (usual := options.usual("sheet")) in names:
        return str(usual)
    if not names:
        raise UnreadableInput(f"{label} has no sheets.", hint="Fetch it again.")
    visible = workbook.visible if len(workbook.names) > 1 else []
    tops = {name: list(map(_texts, workbook.top(name, SAMPLE_ROWS))) for name in visible}
    used = [name for name, top in tops.items() if top] or names[:1]
    fitting = [name for name in used if known_header(tops.get(name, []), naming) is not None]
    candidates = fitting or [name for name in used if _is_tabular(tops.get(name, []))] or used
    # Where the usual sheet is gone, another with the same columns may well be other data.
    if usual is not None or len(candidates) > 1:
        gone = "" if usual is None else f", but not the usual {usual!r}"
        raise UnreadableInput(f"{label} has the sheets {listed(used)}{gone}.", hint="Choose one with --sheet.")
    return candidates[0]


def _is_tabular(rows: list[list[str]]) -> bool:
    """As opposed to notes: a line or two, or a few more that are mostly sentences."""
    lines = [cells for cells in map(filled, rows) if cells]
    sentences = sum(len(each[0].split()) > 3 for each in lines)
    are_sentences = len(lines) <= min(_MOST_LINES_OF_NOTES, 2 * sentences)
    return sum(len(cells) > 1 for cells in lines) > 1 or not (len(lines) <= 2 or are_sentences)


def _top(rows: Rows, skip: int, label: str) -> Top:
    """An Excel table may start far down its sheet."""
    skip = next((number for number in range(skip, len(rows)) if any(_texts(rows[number]))), skip)
    texts = list(map(_texts, rows[skip : skip + SAMPLE_ROWS]))
    return Top(texts, lambda row: Place(label, skip + row + 1, "row {}"), first_line=1)


def _before_padding(rows: Rows, start: int, end: int) -> int:
    while end > start and not filled(_texts(rows[end - 1])):
        end -= 1
    return end


def _as_shown(sheet: Sheet, body: range, *, fills_all: bool) -> tuple[Rows, dict[int, Stray]]:
    """The cells as their writer sees them, and the rows with a merged number, which would count once in each cell."""
    cells, unfilled = dict(sheet.formatted), {}
    for merge in sheet.merges:
        corner = row, column = merge.rows.start, merge.columns.start
        if row not in body or (value := cells.get(corner, [*sheet.rows[row][column:], ""][0])) == "":
            continue
        if type(value) in (int, float) and not fills_all and row not in sheet.totals:
            unfilled[row] = Stray(
                f"has a number in the merged cells {merge.name}, which may hold for each of them or for all together",
                "Pass --fill-merged to give each the number, or unmerge them to keep it in the first.",
            )
        else:
            columns = merge.columns if fills_all else merge.columns[:1]
            rows = range(row, min(merge.rows.stop, body.stop))
            cells |= {(down, across): value for down in rows for across in columns if across < len(sheet.rows[row])}
    shown = [list(row) for row in sheet.rows] if cells else sheet.rows
    for (row, column), value in cells.items():
        shown[row][column] = value
    return shown, unfilled


def _cells(column: Sequence[Any], units: Sequence[str], options: ReadOptions, workbook: Workbook) -> Cells:
    """Amounts in several currencies become text that shows them."""
    shown = {unit for unit, value in zip(units, column, strict=True) if unit and value != ""}
    if len(shown - {"%"}) > 1:
        column = [text and unit.strip("%") + text for unit, text in zip(units, _texts(column), strict=True)]
    text = pa.array(_texts(column), pa.string())
    text = nulled(pc.ascii_trim(text, " ") if options.usual("trim") else text, ["", *options.null])
    literal = pa.array([type(value) not in (str, CellError) for value in column], pa.bool_())
    are_durations, from_1904 = datetime.timedelta in map(type, column), workbook.counts_from_1904
    cells = Cells(text, literal, null_markers=options.null, are_durations=are_durations, counts_from_1904=from_1904)
    return replace(cells, unit=shown.pop()) if len(shown) == 1 else cells


def _texts(values: Sequence[Any]) -> list[str]:
    """calamine hands over Python objects, so this is per cell. A sheet has at most a million rows."""
    return [value if type(value) is str else _text(value) for value in values]


def _text(value: Any) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' if value.days < 0 else ''}{hours}{str(rest)[1:]}"
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
