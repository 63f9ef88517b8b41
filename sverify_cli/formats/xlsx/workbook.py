"""A workbook's cells, from calamine and, where that is silent or wrong, from the XML itself."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol  # type: ignore[import-untyped]

from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.formats.text import TextFile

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
_REFERENCE = re.compile(rb'\br="([A-Z]+\d+)"')
_WORKBOOK = "xl/workbook.xml"
ZERO_DATE = "1900-01-00"
# ECMA-376, 18.8.30: the formats that a workbook uses by their number alone.
_BUILT_IN = {
    **dict.fromkeys(("14", "15", "16", "17"), "d-mmm-yy"),
    **dict.fromkeys(("18", "19", "20", "21"), "h:mm"),
    "22": "m/d/yy h:mm",
}
_NOT_SHOWN = re.compile(r'\[[^\]h]*\]|"[^"]*"|[\\_*].', re.IGNORECASE)
_DIGITS = re.compile(r"0(?:[-/ ]?0)+")
Shown = Callable[[str, Any], Any]
"""From a cell's number, as the file spells it, and calamine's value for it."""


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
    merges: list[Area]
    tables: list[str]
    totals: list[int]


class Workbook:
    def __init__(self, file: TextFile) -> None:
        self._file = file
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
            formatted = dict(_formatted_cells(self._optional("xl/styles.xml"), xml, rows))
            merges = [_area(name.decode()) for name in _MERGED.findall(xml)]
        if wanted != name:
            area = tables[wanted]
            rows = [
                [cell if row in area.rows and column in area.columns else "" for column, cell in enumerate(cells)]
                for row, cells in enumerate(rows)
            ]
            formatted = {at: value for at, value in formatted.items() if rows[at[0]][at[1]] != ""}
        totals = [row for table in tables.values() for row in table.rows[len(table.rows) - table.total_rows :]]
        return Sheet(label, rows, formatted, merges, list(tables), totals)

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

    @contextmanager
    def _unless_broken(self) -> Iterator[None]:
        try:
            yield
        except (SverifyError, MemoryError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A zip, XML or calamine error, or a panic, which is not even an Exception.
            problem = f"{self._file.label} is not a whole xlsx workbook or zip archive ({error})."
            raise UnreadableInput(problem, hint="Fetch it again.") from None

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
            calculated = {_reference(cell)[2] for cell, result in formulas if result != b"0"}
            lacking += [cell for cell, _ in formulas if _reference(cell)[2] not in calculated]
        if lacking:
            problem = f"{label}, cell {_reference(lacking[0])[0]}: a formula with no result."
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
    for cell, row, column in map(_reference, _NEGATIVE_CELL.findall(xml)):
        if isinstance(rows[row][column], datetime.time | datetime.date):
            raise UnreadableInput(f"{label}, cell {cell}: Excel has no date before 1900.", hint="Store it as text.")


def _area(name: str) -> Area:
    first, _, last = name.partition(":")
    (top, left), (bottom, right) = xl_cell_to_rowcol(first), xl_cell_to_rowcol(last or first)
    return Area(name, range(top, bottom + 1), range(left, right + 1))


def _reference(attributes: bytes) -> tuple[str, int, int]:
    """A cell's name, row and column."""
    name = _REFERENCE.findall(attributes)[0].decode()
    return name, *xl_cell_to_rowcol(name)


def _formatted_cells(styles: bytes, sheet: bytes, rows: Rows) -> Iterator[tuple[tuple[int, int], Any]]:
    """Cells whose number format says more than their value: leading zeros, a time of day at midnight, no date."""
    root = ElementTree.fromstring(styles)
    codes = _BUILT_IN | {each.get("numFmtId"): each.get("formatCode", "") for each in root.iterfind("{*}numFmts/*")}
    cases = {
        str(number).encode(): case
        for number, style in enumerate(root.iterfind("{*}cellXfs/*"))
        if (case := _case_of(codes.get(style.get("numFmtId", ""), "")))
    }
    for numbers in {numbers for numbers, _ in cases.values()}:
        chosen = b"|".join(style for style, case in cases.items() if case[0] == numbers)
        pattern = rb'<c ([^>]*?\bs="(%s)"[^>]*)>\s*(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>(%s)<' % (chosen, numbers)
        for attributes, style, number in re.findall(pattern, sheet):
            if not re.search(rb'\bt="[^n]', attributes):
                _, row, column = _reference(attributes)
                yield (row, column), cases[style][1](number.decode(), rows[row][column])


def _case_of(code: str) -> tuple[bytes, Shown] | None:
    """A pattern of the numbers that this format shows in a way of its own, and that way."""
    first = code.partition(";")[0]
    if _DIGITS.fullmatch(digits := re.sub(r'\[[^\]]*\]|["\\]', "", first)):
        return rb"\d+", partial(_with_zeros, digits)
    letters = _NOT_SHOWN.sub("", first).lower()
    has_date, has_time = bool(re.search("[yd]", letters)), bool(re.search(r"(?<!\[)h+:", letters))
    if has_date and has_time:
        return rb"\d+", _timestamp
    if has_date:
        return rb"0", lambda number, value: ZERO_DATE
    # A time of 24:00 is stored as a whole day, which calamine takes for the first of January 1900.
    return (rb"[1-9]\d?(?:\.\d+)?", _hours) if has_time and "[" not in letters else None


def _with_zeros(digits: str, number: str, value: Any) -> str:
    places = digits.count("0")
    padded = number.zfill(places)
    return padded[:-places] + digits.replace("0", "{}").format(*padded[-places:])


def _timestamp(number: str, value: Any) -> Any:
    if number == "0":
        return ZERO_DATE
    return datetime.datetime.combine(value, datetime.time()) if type(value) is datetime.date else value


def _hours(number: str, value: Any) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(float(number) * 86_400))
