"""One sheet of an Excel workbook. Cells become the text that a CSV export would hold, and are read the same way."""

import datetime
import shlex
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed, suggestion
from sverify_cli.formats import header
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import footer_length
from sverify_cli.formats.grid import SET_ASIDE, Block, Grid, Place, Stray
from sverify_cli.formats.heading import read_heading
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.formats.xlsx.workbook import Merge, Sheet, Workbook
from sverify_cli.values.cells import Cells, nulled

_EMPTY_ROW = Stray("is empty", f"If it only parts other rows, {SET_ASIDE}", is_rejected=True)


def read_xlsx(file: TextFile, naming: Naming) -> Grid:
    options, findings, workbook = naming.options, file.findings, Workbook(file)
    name = _choose_sheet(workbook, file, naming)
    label, (rows, merges) = workbook.label(name), workbook.sheet(name)
    comments = _blank_comments(rows, options.usual("comment"))
    top = _header_row(rows, label, naming, findings)
    heading = read_heading(
        _top(rows[top:]), lambda number: top + number, Place(label, top + 1, "row {}"), naming, findings
    )
    start = top + (heading.header is not None)
    end = _end_of_rows(rows, start, label, options, findings)
    _read_merges(rows, [merge for merge in merges if start <= merge.rows.start < end], label, options, findings)
    numbers = [number for number in range(start, end) if number not in comments]
    body = [rows[number] for number in numbers]

    def place(row: int) -> Place:
        return Place(label, numbers[row] + 1, "row {}")

    width = len(rows[top])
    blank = [""] * width
    strays = {row: _EMPTY_ROW for row, cells in enumerate(body) if cells == blank} if width > 1 else {}
    if width > len(heading.names):
        raise UnreadableInput(f"{label} has {width} columns, not {len(heading.names)}. Name each with --columns.")
    columns = [*zip(*body, strict=True)] or [()] * width
    columns += [("",) * len(body)] * (len(heading.names) - width if options.usual("pad_short_rows") else 0)
    if len(columns) < len(heading.names):
        raise UnreadableInput(
            f"{label} has {width} column(s), not {len(heading.names)}. If the last are empty, pass --pad-short-rows."
        )
    named = heading.named([_cells(column, options) for column in columns], place)
    last_line = _before_padding(rows, start, len(rows))
    block = Block(named, place, strays=strays, last_line=lambda: last_line)
    return Grid(label, list(block.columns), lambda: iter([lambda: block]))


def _choose_sheet(workbook: Workbook, file: TextFile, naming: Naming) -> str:
    names, options, label = workbook.names, naming.options, file.label
    if options.sheet is not None:
        if options.sheet in names:
            return options.sheet
        hint = suggestion(options.sheet, names)
        raise UnreadableInput(f"{label} has no sheet {options.sheet!r}.{hint} Its sheets are {listed(names)}.")
    if (usual := options.habits.get("sheet")) in names:
        return str(usual)
    if not names:
        raise UnreadableInput(f"{label} has no sheets. Fetch it again.")
    tops = {name: _top(workbook.top(name, header.SAMPLE_ROWS)) for name in workbook.visible if len(names) > 1}
    used = [name for name, top in tops.items() if top] or names[:1]
    fitting = [name for name in used if header.known_header(tops.get(name, []), naming) is not None]
    tabular = [name for name in used if sum(len(header.filled(row)) > 1 for row in tops.get(name, [])) > 1]
    candidates = fitting or tabular or used
    # Where the usual sheet is gone, another with the same columns may well be other data.
    if usual is not None or len(candidates) > 1:
        gone = f", but not the usual {usual!r}" * (usual is not None)
        raise UnreadableInput(f"{label} has the sheets {listed(used)}{gone}. Choose one with --sheet.")
    if len(used) > 1 and not fitting:
        file.findings.note(
            "sheet",
            f"{label}: only the sheet {candidates[0]!r} looks like a table, so it is read. "
            f"Pass --sheet {shlex.quote(candidates[0])} if that is right, or name another.",
        )
    return candidates[0]


def _blank_comments(rows: Sheet, prefix: str | None) -> set[int]:
    numbers = {n for n, row in enumerate(rows) if row and str(row[0]).startswith(prefix)} if prefix else set()
    for number in numbers:
        rows[number] = [""] * len(rows[number])
    return numbers


def _header_row(rows: Sheet, label: str, naming: Naming, findings: Findings) -> int:
    options = naming.options
    skips = [options.habits.get("skip_rows", 0), 0] if options.skip_rows is None else [options.skip_rows]
    tops = {skip: _top(rows[skip:]) for skip in skips}
    for skip, top in tops.items():
        if (known := header.known_header(top, naming)) is not None:
            if known != header.first_filled(top):
                findings.note(
                    "titles",
                    f"{label}, row {skip + known + 1} is the header; the rows above it were skipped, "
                    f"as --skip-rows {skip + known} would.",
                )
            return int(skip + known)
    skip = header.likeliest_skip(
        {skip: list(filter(header.filled, top))[:1] for skip, top in tops.items()}, naming, label, findings
    )
    if (first := header.first_filled(tops[skip])) is None:
        raise UnreadableInput(f"{label} has no header row. Check --sheet and --skip-rows.")
    may_have_title = options.skip_rows is None and not skip and not options.usual("no_header")
    if may_have_title and (likelier := header.header_below_title(tops[0], first)) is not None:
        raise UnreadableInput(f"{label}, row {first + 1}: {header.title_advice(likelier)}.")
    return skip + first


def _end_of_rows(rows: Sheet, start: int, label: str, options: ReadOptions, findings: Findings) -> int:
    end = _before_padding(rows, start, len(rows))
    if not (count := options.usual("skip_footer")):
        return end
    cut = max(start, end - count)
    closing, above = list(map(_texts, rows[cut:end])), _texts(rows[cut - 1]) if cut > start else []
    length = footer_length(closing, above, lambda row: True, options, label, findings)
    return _before_padding(rows, start, end - length)


def _before_padding(rows: Sheet, start: int, end: int) -> int:
    while end > start and not header.filled(_texts(rows[end - 1])):
        end -= 1
    return end


def _read_merges(rows: Sheet, merges: list[Merge], label: str, options: ReadOptions, findings: Findings) -> None:
    """A merged cell shows its value in all its rows and columns, but holds it only in the first."""
    for merge in merges:
        first = rows[merge.rows.start][merge.columns.start : merge.columns.start + 1]
        if first in ([], [""]):
            continue
        if not options.fill_merged:
            findings.note(
                "merged",
                f"{label}, row {merge.rows.start + 1}: the cells {merge.name} are merged, and all but the first are "
                "read as NULL. Pass --fill-merged to give each the value.",
            )
            return
        for row in rows[merge.rows.start : merge.rows.stop]:
            span = slice(merge.columns.start, merge.columns.stop)
            row[span] = first * len(row[span])


def _top(rows: Sheet) -> list[list[str]]:
    return [_texts(row) for row in rows[: header.SAMPLE_ROWS]]


def _cells(column: Sequence[Any], options: ReadOptions) -> Cells:
    text = pa.array(_texts(column), pa.string())
    text = nulled(pc.ascii_trim(text, " ") if options.usual("trim") else text, ["", *options.null])
    literal = pa.array([type(value) is not str for value in column], pa.bool_())
    are_durations = datetime.timedelta in map(type, column)
    return Cells(text, literal, null_markers=options.null, are_durations=are_durations)


def _texts(values: Sequence[Any]) -> list[str]:
    """calamine hands over Python objects, so this is per cell. A sheet has at most a million rows."""
    return [value if type(value) is str else _text(value) for value in values]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}{str(rest)[1:]}"
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
