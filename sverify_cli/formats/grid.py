"""What every format is parsed into: blocks of named columns, whose cells have no type yet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.rows.types import require_distinct_names
from sverify_cli.values.cells import Cells


@dataclass(frozen=True)
class Block:
    """Some consecutive rows."""

    columns: Mapping[str, Cells]
    place: Callable[[int], str]
    """Says where a row is, as in `orders.csv, line 7`."""
    share: int = 1
    """How much of `Grid.extent` it covers."""


@dataclass(frozen=True)
class Grid:
    """A parsed file."""

    label: str
    names: list[str]
    blocks: Callable[[], Iterator[Callable[[], Block]]]
    """Starts a pass. Each item parses one block, on any thread."""
    extent: int = 1
    layout: pa.Schema | None = None
    """The types that the file brings, if any."""
    delimiter: str | None = None
    notices: dict[str, str] = field(default_factory=dict)
    """By topic, so that a second pass does not repeat one."""


def header_names(header: Sequence[str], place: str, expected: Sequence[str]) -> list[str]:
    """A header's names without stray spaces. Nameless columns stay for now, as ''."""
    names = [name if name in expected else name.strip() for name in header]
    require_distinct_names([name for name in names if name], place)
    return names


def named_columns(names: Sequence[str], columns: Sequence[Cells], place: Callable[[int], str]) -> dict[str, Cells]:
    """Drops the nameless columns, which must be empty."""
    for number, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
        if not name and (row := pc.index(cells.bare.is_valid(), True).as_py()) >= 0:
            raise UnreadableInput(
                f"{place(row)}: column {number} has no name but holds {cells.values[row].as_py()!r:.80}. "
                "Name it in the header, or pass title lines above the header with --skip-rows N."
            )
    return {name: cells for name, cells in zip(names, columns, strict=True) if name}
