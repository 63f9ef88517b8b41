"""One sheet of an Excel workbook. Cells become the text that a CSV export would hold, and are read the same way."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

from sverify_cli.errors import UnreadableInput, listed, suggestion
from sverify_cli.formats.footer import footer_length
from sverify_cli.formats.grid import EMPTY_ROW, Block, Grid, Place, Stray
from sverify_cli.formats.header import (
    SAMPLE_ROWS,
    Top,
    filled,
    find_header,
    known_header,
    read_header,
    skips_to_try,
)
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile
from sverify_cli.formats.xlsx.workbook import Rows, Sheet, Workbook
from sverify_cli.values.cells import Cells, blank_rows, nulled

_MOST_LINES_OF_NOTES = 20
_DECLARED_TOTALS = Stray("holds the totals of an Excel table")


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
        columns = [_cells(column, options, workbook) for column in values]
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


def _cells(column: Sequence[Any], options: ReadOptions, workbook: Workbook) -> Cells:
    text = pa.array(_texts(column), pa.string())
    text = nulled(pc.ascii_trim(text, " ") if options.usual("trim") else text, ["", *options.null])
    literal = pa.array([type(value) not in (str, CellError) for value in column], pa.bool_())
    are_durations, from_1904 = datetime.timedelta in map(type, column), workbook.counts_from_1904
    return Cells(text, literal, null_markers=options.null, are_durations=are_durations, counts_from_1904=from_1904)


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
