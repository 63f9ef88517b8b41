"""What every format is parsed into: blocks of named columns, whose cells have no type yet."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.values.cells import Cells

SET_ASIDE = "--rejects FILE sets such rows aside"
MOST_FOOTER_LINES = 10


@dataclass(frozen=True)
class Stray:
    """A row that is probably none."""

    what: str
    cure: str
    is_rejected: bool = False
    """Whether `--rejects` sets it aside."""

    def __str__(self) -> str:
        return f"{self.what}. {self.cure}"


REPEATED_HEADER = Stray(
    "repeats the header", f"If files were joined, give them separately, or {SET_ASIDE}", is_rejected=True
)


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
    cells: Mapping[str, str | None] = field(default_factory=dict)
    """By the names of its block's columns, as far as it can be split."""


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
    last_line: Callable[[], int] | None = None
    """Where its file ends, in a format that can have a footer."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def texts(self, row: int) -> list[str]:
        """A row's cells, but for those that bring their own types."""
        columns = (cells.slice(row, row + 1).values for cells in self.columns.values())
        return [values[0].as_py() or "" for values in columns if values.type == pa.string()]

    def footer_from(self, row: int) -> int | None:
        """The `--skip-footer` that leaves out this row and all after it, if they are few."""
        count = self.last_line() - self.place(row).number + 1 if self.last_line else 0
        return count if 0 < count <= MOST_FOOTER_LINES else None


class Telltale(NamedTuple):
    """What lines must hold for a notice to be given. Others can be passed over."""

    byte: bytes
    """One that the pattern needs, and that is many times quicker to look for."""
    pattern: bytes

    def is_in(self, data: bytes) -> bool:
        return self.byte in data and re.search(self.pattern, data) is not None


@dataclass(frozen=True)
class Lines:
    """The bytes of a file's rows, in a format where a row is usually one line that means the same wherever it is."""

    file: SeekableFile
    start: int
    end: int
    spelling: str
    """Everything that decides which cells a line has."""
    parse: Callable[[bytes, int], Block | None]
    """Takes whole lines and their offset. None if they are not well-formed."""
    telltales: Sequence[Telltale]
    """Of the parser's notices that depend on the lines around."""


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
    optional: Sequence[str] = ()
    """Columns that are not in the file's rows, which a table may do without."""
    lines: Lines | None = None
    partial: Sequence[str] = ()
    """Why the input says of itself that it is not whole."""

    def field(self, name: str) -> pa.Field | None:
        return self.layout.field(name) if self.layout is not None and self.layout.get_all_field_indices(name) else None
