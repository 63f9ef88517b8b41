"""Rows and changes as people see them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile
from operator import eq

import pyarrow as pa
from rich import box
from rich.columns import Columns as Flow
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sverify_cli.cli.text import styled, visible
from sverify_cli.diff.pairing import PairedChange
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.keyed import differing_cells
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number
from sverify_cli.values.render import as_text, for_people

_MOST_ROWS = 40
_MOST_OF_A_KIND = 15
_MOST_RECORDS = 5
_WIDEST_CELL = 40
_CELL_GAP = 2
_COLOURS = {"-": "red", "+": "green", "~": "yellow"}


def _cell(value: str | None, width: int | None) -> Text:
    if value is None:
        return Text("NULL", "dim italic")
    # Quotes show what would otherwise be invisible, or pass for a NULL.
    text = Text(visible(f'"{value}"' if value in ("", "NULL") or value != value.strip() else value))
    if width is not None:
        text.truncate(width, overflow="ellipsis")
    return text


def _values(rows: Bag, limit: int | None, columns: Columns = None) -> list[tuple[str | None, ...]]:
    batches = (rows if limit is None else rows.head(limit)).batches(columns)
    return [
        row for batch in batches for row in zip(*(for_people(column, as_text) for column in batch.columns), strict=True)
    ]


def _grid(fields: Sequence[pa.Field], rows: Sequence[Sequence[Text]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for field in fields:
        table.add_column(Text(visible(field.name)), justify="right" if is_number(field.type) else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row[: len(fields)])
    return table


def _columns_that_fit(names: Sequence[str], rows: Sequence[Sequence[Text]], width: int | None) -> int:
    used = 0
    for number, name in enumerate(names):
        used += max([Text(visible(name)).cell_len, *(row[number].cell_len for row in rows)]) + _CELL_GAP
        if width is not None and used > width + _CELL_GAP:
            return max(number, 1)
    return len(names)


def draw_stream(rows: Stream, width: int | None) -> RenderableType:
    """Only the rows that will be shown are kept. The rest are counted."""
    kept, total = [], 0
    for batch in rows.batches:
        kept += [batch] if width is None or total < _MOST_ROWS else []
        total += batch.num_rows
    return _draw(MemoryBag(pa.Table.from_batches(kept, rows.schema)), None, width, total, "select fewer")


def draw_rows(rows: Bag, columns: Columns, width: int | None) -> RenderableType:
    return _draw(rows, columns, width, len(rows), "pick some with --columns")


def _draw(rows: Bag, columns: Columns, width: int | None, total: int, narrowing: str) -> RenderableType:
    names = list(columns or rows.schema.names)
    values = _values(rows, width and _MOST_ROWS, columns)
    cells = [[_cell(value, width and _WIDEST_CELL) for value in row] for row in values]
    fitting = _columns_that_fit(names, cells, width)
    notes = [f"{total:,} row(s)"]
    if total > len(cells):
        notes.append(f"{total - len(cells):,} more row(s) not shown: pipe it or use -o")
    if hidden := names[fitting:]:
        notes.append(f"{len(hidden)} more column(s) from {hidden[0]!r} on: {narrowing}")
    return Group(
        _grid([rows.schema.field(name) for name in names[:fitting]], cells), styled([("; ".join(notes), "dim")])
    )


@dataclass(frozen=True)
class _DiffRow:
    sign: str
    cells: list[Text]
    changed: list[bool]


def draw_change(change: PairedChange, summary: str, width: int | None) -> RenderableType:
    """A grid where it fits. Otherwise a record for each row, in which an update shows only what changed."""
    schema = change.inserts.schema
    rows = list(_diff_rows(change, width and _MOST_OF_A_KIND, width and _WIDEST_CELL))
    cells = [[Text(row.sign, f"bold {_COLOURS[row.sign]}"), *row.cells] for row in rows]
    parts: list[RenderableType] = []
    if _columns_that_fit(["", *schema.names], cells, width) > len(schema):
        parts += [_grid([pa.field("", pa.string()), *schema], cells)] if rows else []
    else:
        rows = list(_diff_rows(change, _MOST_RECORDS, _WIDEST_CELL))
        parts += [part for row in rows for part in _record(row, schema.names, change.key)]
        if change.deletes and change.inserts and not change.key:
            summary += "; --key shows only the changed cells"
    if left_out := len(change.deletes) + len(change.before) + len(change.inserts) - len(rows):
        summary += f"; {left_out:,} more row(s) not shown: pipe it or use -o"
    return Group(*parts, styled([(summary, "dim")]))


def _diff_rows(change: PairedChange, limit: int | None, width: int | None) -> Iterator[_DiffRow]:
    def whole(sign: str, rows: Bag) -> Iterator[_DiffRow]:
        for row in _values(rows, limit):
            yield _DiffRow(sign, [Text.assemble(_cell(value, width), style=_COLOURS[sign]) for value in row], [])

    yield from whole("-", change.deletes)
    before, after = change.before.slice(0, limit), change.after.slice(0, limit)
    pairs = _values(MemoryBag(before), None), _values(MemoryBag(after), None), differing_cells(before, after).tolist()
    for old, new, changed in zip(*pairs, strict=True):
        cells = [
            _transition(was, now, width) if differs else _cell(now, width)
            for was, now, differs in zip(old, new, changed, strict=True)
        ]
        yield _DiffRow("~", cells, changed)
    yield from whole("+", change.inserts)


def _transition(old: str | None, new: str | None, width: int | None) -> Text:
    if old and new and width and (same := sum(takewhile(bool, map(eq, old, new)))) > width - 10:
        old, new = f"…{old[same - 10 :]}", f"…{new[same - 10 :]}"  # Or the cut would hide the difference.
    sides = (Text.assemble(_cell(old, width), style="red"), Text.assemble(_cell(new, width), style="bold green"))
    return Text(" → ").join(sides)


def _record(row: _DiffRow, names: list[str], key: list[str]) -> Iterator[RenderableType]:
    named = [(Text(visible(name), "dim"), cell) for name, cell in zip(names, row.cells, strict=True)]
    leading = [number for number, name in enumerate(names) if name in key] or [0]
    title = Text("  ").join(Text.assemble(named[number][0], ": ", named[number][1]) for number in leading)
    yield Text.assemble((f"{row.sign} ", f"bold {_COLOURS[row.sign]}"), title, style="bold")
    if row.changed:
        details = Table.grid(padding=(0, _CELL_GAP))
        for name, cell in compress(named, row.changed):
            details.add_row(name, cell)
        yield Padding.indent(details, 4)
    else:
        rest = (Text.assemble(name, ": ", cell) for number, (name, cell) in enumerate(named) if number not in leading)
        yield Padding.indent(Flow(rest, padding=(0, _CELL_GAP)), 4)
