"""A workbook's cells, from calamine and, where that is silent or wrong, from the XML itself."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.formats.text import TextFile

Sheet = list[list[Any]]

# A sheet is held in memory whole, with its empty cells.
MOST_XML = 2 << 30
MOST_CELLS = 100_000_000
_MOST_EXPANSION, _FREE_XML = 200, 100 << 20
_MOST_CELLS_IN_A_GAP, _LEAST_GAP = 1_000_000, 500

# calamine gives both an error such as #N/A and a formula that was never calculated as an empty cell.
_ERROR_CELL = re.compile(rb'<(?:\w+:)?c\b([^>]*\bt="e"[^>]*)(?<!/)>.*?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_FORMULA = re.compile(rb"<c\b([^>]*)(?<!/)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v>([^<]*)</v>)?\s*</c>")
_NEGATIVE_CELL = re.compile(rb'<c\b(?=[^>]*\bs=")([^>]*\br="[^>]*)>\s*<v>-')
_FILLED_CELL = re.compile(rb'c (?:[^>]*? )??r="([A-Z]{1,3}\d{1,7})"[^>/]*>(?!</)')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+):([A-Z]+\d+)"')
_REFERENCE = re.compile(rb'\br="([A-Z]+\d+)"')
_OTHER_DOCUMENTS = {
    "mimetype": "an OpenDocument file, such as .ods. Save it as .xlsx or CSV",
    "xl/workbook.bin": "a binary workbook (.xlsb). Save it as .xlsx or CSV",
    "word/document.xml": "a Word document, not a table. Check the download",
}


@dataclass(frozen=True)
class Merge:
    name: str
    rows: range
    columns: range


class Workbook:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        with self._unless_broken():
            self._archive = zipfile.ZipFile(file.file)
            self._require_workbook()
            file.file.seek(0)
            self._calamine = CalamineWorkbook.from_filelike(file.file)
            self._settings = ElementTree.fromstring(self._archive.read("xl/workbook.xml"))
        self.names: list[str] = self._calamine.sheet_names
        self.visible = [
            sheet.name
            for sheet in self._calamine.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        self._checked: set[str] = set()

    def label(self, name: str) -> str:
        return f"{self._file.label}, sheet {name!r}"

    def top(self, name: str, count: int) -> Sheet:
        with self._unless_broken():
            self._xml(name)
            return self._calamine.get_sheet_by_name(name).to_python(nrows=count)

    def sheet(self, name: str) -> tuple[Sheet, list[Merge]]:
        with self._unless_broken():
            xml = self._xml(name)
            rows: Sheet = self._calamine.get_sheet_by_name(name).to_python(skip_empty_area=False)
            self._require_results(xml, self.label(name))
            _mend(rows, xml, self.label(name))
            return rows, [_merge(*corners) for corners in _MERGED.findall(xml)]

    @contextmanager
    def _unless_broken(self) -> Iterator[None]:
        try:
            yield
        except (SverifyError, MemoryError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A zip, XML or calamine error, or a panic, which is not even an Exception.
            raise UnreadableInput(
                f"{self._file.label} is not a whole xlsx workbook or zip archive ({error}). Fetch it again."
            ) from None

    def _require_workbook(self) -> None:
        label, names = self._file.label, self._archive.namelist()
        if "xl/workbook.xml" not in names:
            other = (what for name, what in _OTHER_DOCUMENTS.items() if name in names)
            raise UnreadableInput(f"{label} is {next(other, 'a zip archive, not a workbook. Give it by itself')}.")
        size = sum(entry.file_size for entry in self._archive.infolist())
        if size > min(MOST_XML, max(_FREE_XML, _MOST_EXPANSION * self._file.size)):
            raise UnreadableInput(
                f"{label} expands to {size >> 20:,} MiB, more than the limit of {MOST_XML >> 30} GiB or "
                f"{_MOST_EXPANSION} times its size. Save the sheet as CSV."
            )

    def _xml(self, name: str) -> bytes:
        """Checked before calamine sees it, which would fill in every cell up to the farthest."""
        sheets = self._settings.iterfind(".//{*}sheet")
        links = {sheet.get("name"): link for sheet in sheets for key, link in sheet.items() if key.endswith("}id")}
        relations = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        target = {relation.get("Id"): relation.get("Target", "") for relation in relations}[links[name]]
        xml = self._archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
        if name not in self._checked:
            _require_compact(xml, self.label(name))
            self._checked.add(name)
        return xml

    def _require_results(self, xml: bytes, label: str) -> None:
        """Libraries store nothing, or 0, for a formula's result, and ask the next program to calculate it."""
        formulas = _FORMULA.findall(xml) if b"<f" in xml else []
        lacking = [cell for cell, result in formulas if not result and b't="str"' not in cell]
        calculation = self._settings.find(".//{*}calcPr")
        is_pending = calculation is not None and calculation.get("fullCalcOnLoad") in ("1", "true")
        zeros = [cell for cell, result in formulas if result == b"0" and is_pending]
        cure = "Open the workbook and save it again"
        if lacking or (zeros and len(zeros) == len(formulas)):
            raise UnreadableInput(
                f"{label}, cell {_reference((lacking or zeros)[0])[0]}: a formula with no result. {cure}."
            )
        if zeros:
            self._file.findings.note(
                "formulas", f"{label}, cell {_reference(zeros[0])[0]}: this formula's 0 may be a placeholder. {cure}."
            )


def _require_compact(xml: bytes, label: str) -> None:
    cells = pa.array(_FILLED_CELL.findall(xml), pa.string())
    if not len(cells):
        return
    letters = pc.ascii_rtrim(cells, "0123456789").dictionary_encode()
    columns = np.array([_column_number(each) for each in letters.dictionary.to_pylist()])[letters.indices.to_numpy()]
    rows = pc.ascii_ltrim(cells, "ABCDEFGHIJKLMNOPQRSTUVWXYZ").cast(pa.int64()).to_numpy()
    height, width = int(rows.max()), int(columns.max())
    for positions, across in ((rows, width), (columns, height)):
        used = np.flatnonzero(np.bincount(positions))
        gaps = np.diff(used, prepend=0)
        if gaps.max() >= _LEAST_GAP and gaps.max() * across >= _MOST_CELLS_IN_A_GAP:
            stray = cells[int(np.argmax(positions == used[gaps.argmax()]))]
            raise UnreadableInput(
                f"{label}, cell {stray} lies far outside the table, which it would stretch to {height:,} rows of "
                f"{width:,} columns. Delete that cell, or read another sheet with --sheet."
            )
    if height * width > MOST_CELLS:
        raise UnreadableInput(
            f"{label} reaches to cell {cells[-1]}, past the limit of {MOST_CELLS:,} cells. Save it as CSV."
        )


def _mend(rows: Sheet, xml: bytes, label: str) -> None:
    """Put back, or refuse, the cells that calamine gets wrong without a word."""
    for attributes, error in _ERROR_CELL.findall(xml) if b't="e"' in xml else ():
        _, row, column = _reference(attributes)
        rows[row][column] = error.decode()
    for cell, row, column in map(_reference, _NEGATIVE_CELL.findall(xml)):
        if isinstance(rows[row][column], datetime.time | datetime.date):
            raise UnreadableInput(f"{label}, cell {cell}: a date before 1900, which Excel lacks. Store it as text.")


def _merge(first: bytes, last: bytes) -> Merge:
    (name, top, left), (other, bottom, right) = _position(first), _position(last)
    return Merge(f"{name}:{other}", range(top, bottom + 1), range(left, right + 1))


def _reference(attributes: bytes) -> tuple[str, int, int]:
    return _position(_REFERENCE.findall(attributes)[0])


def _position(reference: bytes) -> tuple[str, int, int]:
    name = reference.decode()
    letters = name.rstrip("0123456789")
    return name, int(name[len(letters) :]) - 1, _column_number(letters) - 1


def _column_number(letters: str) -> int:
    return int(sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))))
