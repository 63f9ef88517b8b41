"""One sheet of an Excel workbook. Cells become the text that a CSV export would hold, and are read the same way."""

import datetime
import re
import zipfile
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from sverify_cli.errors import SverifyError, UnreadableInput, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.formats import header
from sverify_cli.formats.grid import Block, Grid, header_names, named_columns
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.values.cells import Cells, nulled

Sheet = list[list[Any]]

# calamine gives both an error such as #N/A and a formula that was never calculated as an empty cell.
_ERROR_CELL = re.compile(rb'<(?:\w+:)?c\b([^>]*\bt="e"[^>]*)(?<!/)>.*?<(?:\w+:)?v>([^<]*)<', re.DOTALL)
_UNCALCULATED = re.compile(
    rb'<c\b((?![^>]*\bt="str")[^>]*)(?<!/)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>'
)
_NEGATIVE_CELL = re.compile(rb'<c\b(?=[^>]*\bs=")([^>]*\br="[^>]*)>\s*<v>-')
_REFERENCE = re.compile(rb'\br="([A-Z]+)(\d+)"')


def read_xlsx(delivery: SeekableFile, options: ReadOptions, expected: Sequence[str]) -> Grid:
    try:
        workbook = CalamineWorkbook.from_filelike(delivery.file)
        name = _choose_sheet(workbook, delivery.label, options, expected)
        label = f"{delivery.label}, sheet {name!r}"
        rows: Sheet = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
        _mend(rows, _sheet_xml(delivery, name), label)
    except (SverifyError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A zip, XML or calamine error, or a panic, which is not even an Exception.
        raise UnreadableInput(
            f"{delivery.label} is not a whole xlsx workbook ({error}). Fetch it again, or unpack a zip archive."
        ) from None

    top = _header_row(rows, label, options, expected)
    names = header_names(_texts(rows[top]), f"{label}, row {top + 1}", expected)
    body = rows[top + 1 :]
    while body and not header.filled(_texts(body[-1])):
        body.pop()

    def place(row: int) -> str:
        return f"{label}, row {top + row + 2}"

    if (blank := [""] * len(names)) in body:
        notice(f"{place(body.index(blank))} is empty, and is read as a row of NULLs.")

    columns = [_cells(column, options) for column in (zip(*body, strict=True) if body else [()] * len(names))]
    block = Block(named_columns(names, columns, place), place)
    return Grid(label, list(block.columns), lambda: iter([lambda: block]))


def _choose_sheet(workbook: CalamineWorkbook, label: str, options: ReadOptions, expected: Sequence[str]) -> str:
    names = workbook.sheet_names
    if options.sheet is not None:
        if options.sheet in names:
            return options.sheet
        hint = suggestion(options.sheet, names)
        raise UnreadableInput(f"{label} has no sheet {options.sheet!r}.{hint} Its sheets are {listed(names)}.")
    if (usual := options.habits.get("sheet")) in names:
        return str(usual)
    tops = {
        sheet.name: _top(workbook.get_sheet_by_name(sheet.name).to_python(nrows=header.SAMPLE_ROWS))
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    }
    used = [name for name, top in tops.items() if top] or names[:1]
    fitting = [name for name in used if header.known_header(tops.get(name, []), expected) is not None]
    tabular = [name for name in used if sum(len(header.filled(row)) > 1 for row in tops.get(name, [])) > 1]
    candidates = fitting or tabular or used
    # Where the usual sheet is gone, another with the same columns may well be other data.
    if usual is not None or len(candidates) > 1:
        raise UnreadableInput(f"{label} has the sheets {listed(used)}. Choose one with --sheet.")
    if len(used) > 1 and not fitting:
        notice(f"{label}: only the sheet {candidates[0]!r} looks like a table, so it is read. --sheet picks another.")
    return candidates[0]


def _header_row(rows: Sheet, label: str, options: ReadOptions, expected: Sequence[str]) -> int:
    skips = [options.habits.get("skip_rows", 0), 0] if options.skip_rows is None else [options.skip_rows]
    tops = {skip: _top(rows[skip:]) for skip in skips}
    for skip, top in tops.items():
        if (known := header.known_header(top, expected)) is not None:
            if known != header.first_filled(top):
                notice(f"{label}, row {skip + known + 1} is the header; the rows above it were skipped.")
            return int(skip + known)
    skip = header.likeliest_skip(
        {skip: list(filter(header.filled, top))[:1] for skip, top in tops.items()}, expected, label
    )
    if (first := header.first_filled(tops[skip])) is None:
        raise UnreadableInput(f"{label} has no header row. Check --sheet and --skip-rows.")
    if options.skip_rows is None and not skip and (likelier := header.header_below_title(tops[0], first)) is not None:
        raise UnreadableInput(f"{label}, row {first + 1}: {header.title_advice(likelier)}.")
    return skip + first


def _top(rows: Sheet) -> list[list[str]]:
    return [_texts(row) for row in rows[: header.SAMPLE_ROWS]]


def _cells(column: Sequence[Any], options: ReadOptions) -> Cells:
    text = nulled(pa.array(_texts(column), pa.string()), ["", *options.null])
    return Cells(text, pa.array([type(value) is not str for value in column], pa.bool_()), null_markers=options.null)


def _texts(values: Sequence[Any]) -> list[str]:
    """calamine hands over Python objects, so this is per cell. A sheet has at most a million rows."""
    return [value if type(value) is str else _text(value) for value in values]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _sheet_xml(delivery: SeekableFile, name: str) -> bytes:
    with zipfile.ZipFile(delivery.file) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = {sheet.get("name"): link for sheet in sheets for key, link in sheet.items() if key.endswith("}id")}
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = {relation.get("Id"): relation.get("Target", "") for relation in relations}[links[name]]
        return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _mend(rows: Sheet, xml: bytes, label: str) -> None:
    """Put back, or refuse, the cells that calamine gets wrong without a word."""
    if uncalculated := _UNCALCULATED.search(xml):
        cell = _reference(uncalculated[1])[0]
        raise UnreadableInput(f"{label}, cell {cell}: a formula with no result. Open the workbook and save it again.")
    for attributes, error in _ERROR_CELL.findall(xml) if b't="e"' in xml else ():
        _, row, column = _reference(attributes)
        rows[row][column] = error.decode()
    for cell, row, column in map(_reference, _NEGATIVE_CELL.findall(xml)):
        if isinstance(rows[row][column], datetime.time | datetime.date):
            raise UnreadableInput(f"{label}, cell {cell}: a date before 1900, which Excel lacks. Store it as text.")


def _reference(attributes: bytes) -> tuple[str, int, int]:
    letters, row = _REFERENCE.findall(attributes)[0]
    column = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
    return (letters + row).decode(), int(row) - 1, column - 1
