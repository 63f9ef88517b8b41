"""Rows and changes as people see them.

A `width` is that of a terminal, which gets the first rows, with long cells cut. None is a pipe, which gets all of both.
"""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
from rich.cells import chop_cells, set_cell_size

from sverify_cli.cli.output import GAP, Cell, Line, Span, column_widths, length_of, table_lines
from sverify_cli.compare.pairing import PairedChange
from sverify_cli.reports.report import ADDED, REMOVED, UPDATED, Report, Row, contrasted, delimited, legible, sections_of
from sverify_cli.rows.types import is_number
from sverify_cli.words import visible, width_of

_MOST_ROWS = 40
_MOST_OF_A_KIND = 15
_MOST_RECORDS = 5
_WIDEST_CELL = 40
_PIPE_WIDTH = 120
_INDENT = 4
_COLOURS = {REMOVED: "red", ADDED: "green", UPDATED: "yellow"}


def draw(report: Report, width: int | None, caption: str = "", advice: str = "pipe it or use -o") -> list[Line]:
    """The rows, and below them a caption and what is left out, with `advice` on seeing that."""
    if report.pairs is None:
        lines, notes = _draw_rows(report, width, caption, advice)
    else:
        lines, notes = _draw_change(report.pairs, width, caption or report.summary, advice)
    footer = visible("; ".join(notes))
    parts = textwrap.wrap(footer, width, break_on_hyphens=False) if width else [footer]
    return [*lines, *([(part, "dim")] for part in parts)]


def _draw_rows(report: Report, width: int | None, summary: str, advice: str) -> tuple[list[Line], list[str]]:
    def cell(value: str | None) -> Cell:
        return [_span(None if value is None else visible(delimited(value)), width, "")]

    (section,) = report.sections(width and _MOST_ROWS)
    fields = list(section.schema)
    rows = [_header(fields), *(list(map(cell, row.values)) for row in section.rows)]
    widths = column_widths(rows)
    fitting = len(fields) if width is None else max(_columns_within(widths, width), 1)
    notes = [summary or f"{section.total:,} row(s)"]
    if left_out := section.total - len(section.rows):
        notes.append(f"{left_out:,} more row(s) not shown: {advice}")
    if hidden := section.schema.names[fitting:]:
        notes.append(f"{len(hidden)} more column(s) from {hidden[0]!r} on: {advice}")
    return _grid(fields, rows, widths[:fitting]), notes


def _draw_change(change: PairedChange, width: int | None, summary: str, advice: str) -> tuple[list[Line], list[str]]:
    """A grid where it fits. Otherwise a record for each row, in which an update shows only what changed."""
    room = width or shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns
    sections = list(sections_of(change, width and _MOST_OF_A_KIND))
    kinds = [[(each.sign, row, _cells(each.sign, row, width)) for row in each.rows] for each in sections]
    fields = [pa.field("", pa.string()), *change.inserts.schema]
    rows = [_header(fields), *([[_sign(sign)], *cells] for kind in kinds for sign, _, cells in kind)]
    widths, shown, notes = column_widths(rows), len(rows) - 1, [summary]
    if _columns_within(widths, room) == len(fields):
        lines = _grid(fields, rows, widths) if shown else []
    else:
        records = [row for kind in kinds for row in kind[: width and _MOST_RECORDS]]
        names, shown = [visible(name) for name in change.inserts.schema.names], len(records)
        leading = [change.inserts.schema.names.index(name) for name in change.key] or [0]
        lines = [
            part for row in records for line in _record(*row, names, leading, room) for part in _folded(line, room)
        ]
        if change.deletes and change.inserts and not change.key:
            notes.append("--key shows only the changed cells")
    if left_out := sum(section.total for section in sections) - shown:
        notes.append(f"{left_out:,} more row(s) not shown: {advice}")
    return lines, notes


def _span(text: str | None, width: int | None, style: str) -> Span:
    if text is None:
        return "NULL", f"dim italic {style}"
    is_long = width is not None and width_of(text) > _WIDEST_CELL
    return f"{set_cell_size(text, _WIDEST_CELL - 1)}…" if is_long else text, style


def _sign(sign: str) -> Span:
    return sign, f"bold {_COLOURS[sign]}"


def _cells(sign: str, row: Row, width: int | None) -> list[Cell]:
    def span(value: str | None, style: str) -> Span:
        return _span(None if value is None else legible(value), width, style)

    cells: list[Cell] = [[span(value, "" if sign == UPDATED else _COLOURS[sign])] for value in row.values]
    for number, was in row.was.items():
        old, new = contrasted(was, row.values[number], width and _WIDEST_CELL)
        cells[number] = [span(old, "red"), (" → ", ""), span(new, "bold green")]
    return cells


def _columns_within(widths: Sequence[int], room: int) -> int:
    return sum(used <= room + len(GAP[0]) for used in accumulate(width + len(GAP[0]) for width in widths))


def _header(fields: Sequence[pa.Field]) -> list[Cell]:
    return [[(visible(field.name), "bold")] for field in fields]


def _grid(fields: Sequence[pa.Field], rows: Sequence[Sequence[Cell]], widths: Sequence[int]) -> list[Line]:
    """The first row is the header. Columns that have no width are left out."""
    numbers = {number for number, field in enumerate(fields) if is_number(field.type)}
    header, *body = table_lines(rows, widths, numbers)
    return [header, ["─" * (sum(widths) + len(GAP[0]) * (len(widths) - 1))], *body]


def _record(sign: str, row: Row, cells: list[Cell], names: list[str], leading: list[int], room: int) -> Iterator[Cell]:
    def named(number: int) -> Cell:
        return [(names[number], "dim"), (": ", ""), *cells[number]]

    indent = (" " * _INDENT, "")
    title = [(text, f"bold {style}") for number in leading for text, style in (*named(number), GAP)]
    yield [_sign(sign), (" ", ""), *title[:-1]]
    if row.was:
        widest = max(width_of(names[number]) for number in row.was)
        yield from ([indent, (set_cell_size(names[n], widest), "dim"), GAP, *cells[n]] for n in row.was)
        return
    line: list[Span] = []
    for item in (named(number) for number in range(len(names)) if number not in leading):
        if line and length_of([*line, GAP, *item]) > room:
            yield line
            line = []
        line += [GAP if line else indent, *item]
    if line:
        yield line


def _folded(line: Cell, room: int) -> Iterator[Cell]:
    """A line that is too long goes on below, indented, so that nothing is lost."""
    hanging = min(2 * _INDENT, room // 2)
    current: list[Span] = []
    used = 0
    for text, style in line:
        while width_of(text) > room - used:
            fitting = chop_cells(text[:room], max(room - used, 2))[0] if room - used > 1 or used <= hanging else ""
            yield [*current, (fitting, style)]
            current, used, text = [(" " * hanging, "")], hanging, text[len(fitting) :]
        current.append((text, style))
        used += width_of(text)
    yield current
