"""What every format is parsed into: named columns of cells that have no type yet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.types import require_distinct_names


@dataclass(frozen=True)
class Cells:
    values: pa.Array
    """Text, unless the format has types of its own."""
    literal: pa.Array | None = None
    """Which cells were not strings in JSON or a spreadsheet. Those follow no local spelling."""
    from_json: bool = False
    null_markers: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values)

    def slice(self, start: int, stop: int) -> "Cells":
        literal = None if self.literal is None else self.literal[start:stop]
        return replace(self, values=self.values[start:stop], literal=literal)

    @cached_property
    def bare(self) -> pa.Array:
        """The text as a column that is not text takes it: trimmed, with what is empty or a marker as NULL."""
        offsets, content = offsets_and_bytes(self.values)
        has_empty = (offsets[1:] == offsets[:-1]).sum() > self.values.null_count
        if self.null_markers or has_empty or content.min(initial=255) <= ord(" "):
            return nulled(pc.ascii_trim_whitespace(self.values), ["", *self.null_markers])
        return self.values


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


def nulled(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    if not markers:
        return text
    return pc.if_else(pc.is_in(text, pa.array(markers, pa.string())), pa.scalar(None, pa.string()), text)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def require(flags: pa.Array) -> None:
    """Reject cells by the convention of all readings: a bare ValueError. NULL flags pass."""
    if flags.false_count:
        raise ValueError


def replaced_where(text: pa.Array, chosen: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a costly change to the chosen cells alone."""
    if not chosen.true_count:
        return text
    chosen = chosen.fill_null(False)
    return pc.replace_with_mask(text, chosen, change(text.filter(chosen)))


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
