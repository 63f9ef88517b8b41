"""Rows and changes as people see them.

A `width` is that of a terminal, which gets the first rows, with long cells cut. None is a pipe, which gets all of both.
Lines are laid out here, because Rich's tables take minutes over a large change.
"""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style

from sverify_cli.cli.text import Span, styled, visible
from sverify_cli.compare.pairing import PairedChange
from sverify_cli.reports.legible import contrasted, delimited, legible
from sverify_cli.reports.report import ADDED, REMOVED, UPDATED, Row, Section, first_rows, sections_of
from sverify_cli.rows.bag import Bag, Columns, projected
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number

Cell = list[Span]

_MOST_ROWS = 40
_MOST_OF_A_KIND = 15
_MOST_RECORDS = 5
_WIDEST_CELL = 40
_PIPE_WIDTH = 120
_GAP = ("  ", "")
_INDENT = 4
_COLOURS = {REMOVED: "red", ADDED: "green", UPDATED: "yellow"}


def draw_stream(rows: Stream, width: int | None, summary: str | None = None) -> RenderableType:
    return _draw(
        Section.of_stream(rows, width and _MOST_ROWS),
        width,
        "pipe it or use -o" if summary else "select fewer",
        summary,
    )


def draw_rows(rows: Bag, columns: Columns, width: int | None) -> RenderableType:
    section = Section("", projected(rows.schema, columns), first_rows(rows, width and _MOST_ROWS, columns), len(rows))
    return _draw(section, width, "pick some with --columns")


def _draw(section: Section, width: int | None, narrowing: str, summary: str | None = None) -> RenderableType:
    def cell(value: str | None) -> Cell:
        return [_span(None if value is None else _plain(value), width, "")]

    fields, cells = list(section.schema), [list(map(cell, row.values)) for row in section.rows]
    widths = _widths(fields, cells)
    fitting = len(fields) if width is None else max(_columns_within(widths, width), 1)
    notes = [summary or f"{section.total:,} row(s)"]
    if section.total > len(cells):
        notes.append(f"{section.total - len(cells):,} more row(s) not shown: pipe it or use -o")
    if hidden := section.schema.names[fitting:]:
        notes.append(f"{len(hidden)} more column(s) from {hidden[0]!r} on: {narrowing}")
    return _page(_grid(fields[:fitting], cells, widths[:fitting]), "; ".join(notes))


def draw_change(change: PairedChange, summary: str, width: int | None, *, pipes_lines: bool) -> RenderableType:
    """A grid where it fits. Otherwise a record for each row, in which an update shows only what changed.

    With `pipes_lines`, a pipe gets each row on one line however long, and its text as `draw_rows` gives it.
    """
    is_plain = pipes_lines and width is None
    room = sys.maxsize if is_plain else width or shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns
    show = _plain if is_plain else legible
    sections = list(sections_of(change, width and _MOST_OF_A_KIND))
    rows = [[(each.sign, row, _cells(each.sign, row, width, show)) for row in each.rows] for each in sections]
    fields = [pa.field("", pa.string()), *change.inserts.schema]
    cells = [[[_sign(sign)], *drawn] for kind in rows for sign, _, drawn in kind]
    widths, shown = _widths(fields, cells), len(cells)
    lines: Iterable[Cell]
    if _columns_within(widths, room) == len(fields):
        lines = _grid(fields, cells, widths) if cells else []
    else:
        records = [row for kind in rows for row in kind[: width and _MOST_RECORDS]]
        names, shown = [visible(name) for name in change.inserts.schema.names], len(records)
        leading = [change.inserts.schema.names.index(name) for name in change.key] or [0]
        lines = (
            part for row in records for line in _record(*row, names, leading, room) for part in _folded(line, room)
        )
        if change.deletes and change.inserts and not change.key:
            summary += "; --key shows only the changed cells"
    if left_out := sum(section.total for section in sections) - shown:
        summary += f"; {left_out:,} more row(s) not shown: pipe it or use -o"
    return _page(lines, summary)


def _plain(value: str) -> str:
    return visible(delimited(value))


def _span(text: str | None, width: int | None, style: str) -> Span:
    if text is None:
        return "NULL", f"dim italic {style}"
    is_long = width is not None and cell_len(text) > _WIDEST_CELL
    return f"{set_cell_size(text, _WIDEST_CELL - 1)}…" if is_long else text, style


def _sign(sign: str) -> Span:
    return sign, f"bold {_COLOURS[sign]}"


def _cells(sign: str, row: Row, width: int | None, show: Callable[[str], str]) -> list[Cell]:
    def span(value: str | None, style: str) -> Span:
        return _span(None if value is None else show(value), width, style)

    cells = [[span(value, "" if sign == UPDATED else _COLOURS[sign])] for value in row.values]
    for number, was in row.was.items():
        old, new = contrasted(was, row.values[number], width and _WIDEST_CELL)
        cells[number] = [span(old, "red"), (" → ", ""), span(new, "bold green")]
    return cells


def _length(cell: Cell) -> int:
    return sum(cell_len(text) for text, _ in cell)


def _widths(fields: Sequence[pa.Field], rows: Sequence[Sequence[Cell]]) -> list[int]:
    return [max([cell_len(visible(f.name)), *(_length(row[n]) for row in rows)]) for n, f in enumerate(fields)]


def _columns_within(widths: Sequence[int], room: int) -> int:
    return sum(used <= room + len(_GAP[0]) for used in accumulate(width + len(_GAP[0]) for width in widths))


def _grid(fields: Sequence[pa.Field], rows: Sequence[Sequence[Cell]], widths: Sequence[int]) -> Iterator[Cell]:
    to_the_right = [is_number(field.type) for field in fields]

    def line(cells: Sequence[Cell]) -> Cell:
        spans = []
        for cell, width, is_right in zip(cells, widths, to_the_right, strict=False):
            padding = (" " * (width - _length(cell)), "")
            spans += [padding, *cell, _GAP] if is_right else [*cell, padding, _GAP]
        return spans[:-1]

    yield line([[(visible(field.name), "bold")] for field in fields])
    yield [("─" * (sum(widths) + len(_GAP[0]) * (len(widths) - 1)), "")]
    yield from map(line, rows)


def _record(sign: str, row: Row, cells: list[Cell], names: list[str], leading: list[int], room: int) -> Iterator[Cell]:
    def named(number: int) -> Cell:
        return [(names[number], "dim"), (": ", ""), *cells[number]]

    indent = (" " * _INDENT, "")
    title = [(text, f"bold {style}") for number in leading for text, style in (*named(number), _GAP)]
    yield [_sign(sign), (" ", ""), *title[:-1]]
    if row.was:
        widest = max(cell_len(names[number]) for number in row.was)
        yield from ([indent, (set_cell_size(names[n], widest), "dim"), _GAP, *cells[n]] for n in row.was)
        return
    line: Cell = []
    for item in (named(number) for number in range(len(names)) if number not in leading):
        if line and _length([*line, _GAP, *item]) > room:
            yield line
            line = []
        line += [_GAP if line else indent, *item]
    if line:
        yield line


def _folded(line: Cell, room: int) -> Iterator[Cell]:
    """A line that is too long goes on below, indented, so that nothing is lost."""
    hanging = min(2 * _INDENT, room // 2)
    current: Cell = []
    used = 0
    for text, style in line:
        while cell_len(text) > room - used:
            fitting = chop_cells(text[:room], max(room - used, 2))[0] if room - used > 1 or used <= hanging else ""
            yield [*current, (fitting, style)]
            current, used, text = [(" " * hanging, "")], hanging, text[len(fitting) :]
        current.append((text, style))
        used += cell_len(text)
    yield current


def _page(lines: Iterable[Cell], summary: str) -> RenderableType:
    def segments(line: Cell) -> Iterator[Segment]:
        yield from (Segment(text, Style.parse(style) if style else None) for text, style in line if text)
        yield Segment.line()

    return Group(Segments(each for line in lines for each in segments(line)), styled([(summary, "dim")]))
