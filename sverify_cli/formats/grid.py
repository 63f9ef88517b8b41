"""What every format is parsed into: blocks of named columns, whose cells have no type yet."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UnreadableInput, listed
from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.types import find_column
from sverify_cli.values.cells import Cells
from sverify_cli.values.render import as_json, for_people

MOST_FOOTER_LINES = 10
MOST_COLUMNS = 10_000


class AmbiguousLine(UnreadableInput):
    """A line can be read in several ways, which give different tables. The hint has a flag for each."""

    code = "ambiguous-line"

    def __init__(self, problem: str, cells: Sequence[str], hint: str) -> None:
        super().__init__(f"{problem.removesuffix('.')}: {','.join(cells)!r:.200}.", hint=hint)


class AmbiguousValue(Refused):
    """A cell has several readings, or has lost something. The hint has a flag for each."""

    code = "ambiguous-value"


def require_few_columns(count: int, where: object) -> None:
    if count > MOST_COLUMNS:
        raise UnreadableInput(
            f"{where} has more than the limit of {MOST_COLUMNS:,} columns.",
            hint="Check its separator and line ends, or turn some of its columns into rows.",
        )


@dataclass(frozen=True)
class Stray:
    """Why a line that parses as a row may be none. It is a row all the same if the table has it."""

    what: str
    hint: str = ""
    """With a hint the line is refused, and without one it is left out. CURE stands for a flag that does so."""
    can_be_rejected: bool = False
    """Whether `--rejects` sets it aside instead."""
    is_hunch: bool = False
    """It counts only where there is a table, and no row of that starts with the same cell."""


EMPTY_ROW = Stray("is empty", can_be_rejected=True)
REPEATED_HEADER = Stray("repeats the header", can_be_rejected=True)


@dataclass(frozen=True)
class Place:
    """Where a row is, as in `orders.csv, line 7`."""

    label: str
    number: int
    wording: str = "line {}"

    def __str__(self) -> str:
        return f"{self.label}, {self.wording.format(self.number)}"


@dataclass(frozen=True)
class Reject:
    """A row that cannot be read."""

    place: Place
    reason: str
    text: str
    is_stray: bool = False
    key: pa.RecordBatch | None = None
    """If that much of the row can be read."""


@dataclass(frozen=True)
class Block:
    """Some consecutive rows."""

    columns: Mapping[str, Cells]
    place: Callable[[int], Place]
    share: int = 1
    """How much of `Grid.extent` it covers."""
    text: Callable[[int], str] | None = None
    """A row as the file has it, if that is text."""
    rejects: Sequence[Reject] = ()
    """The rows that were left out of it, under `--rejects`."""
    strays: Mapping[int, Stray] = field(default_factory=dict)
    """What a reader has noticed, for `strays.py` to settle."""
    last_line: Callable[[], int] | None = None
    """Where its file ends, in a format that can have a footer."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def take(self, rows: Ints) -> "Block":
        text = self.text
        return replace(
            self,
            columns={name: cells.take(rows) for name, cells in self.columns.items()},
            place=lambda row: self.place(rows[row]),
            text=text and (lambda row: text(rows[row])),
            strays={},
        )

    def without(self, rows: Iterable[int], rejects: Iterable[Reject] = ()) -> "Block":
        kept = self.take(np.delete(np.arange(len(self)), np.fromiter(rows, np.int64)))
        return replace(kept, rejects=[*self.rejects, *rejects])

    def written(self, row: int) -> str:
        """A row as the file has it or, if that is no text, as a JSON object."""
        if self.text:
            return self.text(row)
        values = (for_people(cells.slice(row, row + 1).values, as_json)[0] for cells in self.columns.values())
        names = (json.dumps(name, ensure_ascii=False) for name in self.columns)
        return "{" + ",".join(map("{}:{}".format, names, values)) + "}"

    def texts(self, row: int) -> list[str]:
        """A row's cells, but for those that bring their own types."""
        columns = (cells.slice(row, row + 1).values for cells in self.columns.values())
        return [values[0].as_py() or "" for values in columns if values.type == pa.string()]


@dataclass(frozen=True)
class Lines:
    """The bytes of a file's rows, in a format where a row is usually one line that means the same wherever it is."""

    file: SeekableFile
    start: int
    end: int
    spelling: str
    """Everything that decides which cells a line has."""
    parse: Callable[[bytes, int], Block]
    """Takes whole lines and their offset. Raises UnreadableInput if they are malformed, or one may be no row."""
    stand_alone: Callable[[], bool] = lambda: True
    """After a whole pass, whether each line would have been a row among any other lines too."""


@dataclass(frozen=True)
class Page:
    """What a JSON document says beside its rows of how many there are."""

    rows: int
    total: int
    """Of all pages, or 0 if it does not say."""
    more: str | None
    """The member that announces another page."""


@dataclass(frozen=True)
class Grid:
    """A parsed file, or several as one."""

    label: str
    names: list[str]
    blocks: Callable[[], Iterator[Callable[[], Block]]]
    """Starts a pass. Each item parses one block, on any thread."""
    extent: int = 1
    layout: pa.Schema | None = None
    """The columns that bring their own types, if any."""
    delimiter: str | None = None
    other_types: Mapping[str, Sequence[pa.DataType]] = field(default_factory=dict)
    """The types that later parts have in place of the layout's."""
    lines: Lines | None = None
    partial: Sequence[str] = ()
    """Why the input says of itself that it is not whole."""
    page: Page | None = None
    ends_in_line_end: bool | None = None
    """None in a format that cannot be cut short unnoticed."""
    padding: int = 0
    """How many empty rows follow the last block."""
    as_written: "Callable[[], Grid] | None" = None
    """The same file with every cell as it is stored, where the reader has trimmed, filled or formatted some."""

    @property
    def first_block(self) -> Block | None:
        return next((parse() for parse in self.blocks()), None)

    def field(self, name: str) -> pa.Field | None:
        return self.layout.field(name) if self.layout is not None and self.layout.get_all_field_indices(name) else None


def numbered_blocks(
    label: str, batches: Iterable[pa.RecordBatch], cells_of: Callable[[pa.RecordBatch], Mapping[str, Cells]]
) -> Iterator[Callable[[], Block]]:
    """For a format that has no lines."""

    def block(batch: pa.RecordBatch, start: int) -> Block:
        return Block(cells_of(batch), lambda row: Place(label, start + int(row) + 1, "row {}"), batch.num_rows)

    start = 0
    for batch in batches:
        yield partial(block, batch, start)
        start += batch.num_rows


def renamed(grid: Grid, names: Mapping[str, str]) -> Grid:
    """Keeps the columns that `names` has, as what it maps them to."""
    if list(names.values()) == list(names) == grid.names:
        return grid
    if not names:
        raise UnreadableInput(f"--drop leaves no column of {grid.label}.", hint="Drop fewer.")
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        both = listed(old for old, new in names.items() if new == repeated[0])
        raise UnreadableInput(
            f"{grid.label}: both {both} would be called {repeated[0]!r}.",
            hint="Give one another name with --rename, or go without its values with --drop.",
        )
    layout = grid.layout
    if layout is not None:
        layout = pa.schema([f.with_name(names[f.name]) for f in layout if f.name in names], layout.metadata)
    others = {names[name]: kinds for name, kinds in grid.other_types.items() if name in names}
    grid = replace(grid, names=list(names.values()), layout=layout, other_types=others)
    return mapped(grid, lambda columns, _: {new: columns[old] for old, new in names.items()}, repr(names))


def mapped(grid: Grid, change: Callable[[Mapping[str, Cells], int], Mapping[str, Cells]], description: str) -> Grid:
    """Changes the columns of each block, given its length. Changes that differ must differ in their description."""

    def changed(parse: Callable[..., Block], *arguments: object) -> Block:
        return replace(block := parse(*arguments), columns=change(block.columns, len(block)))

    if lines := grid.lines:
        lines = replace(lines, spelling=lines.spelling + description, parse=partial(changed, lines.parse))
    return replace(grid, blocks=lambda: (partial(changed, parse) for parse in grid.blocks()), lines=lines)


def with_names_of(grid: Grid, names: Sequence[str]) -> Grid:
    """Each column that differs from one of `names` only in case or spaces takes that name."""
    known, unclaimed = set(names), list(set(names) - set(grid.names))
    matched = {name: name if name in known else find_column(name, unclaimed) or name for name in grid.names}
    return renamed(grid, matched) if matched else grid
