"""A column of cells that have no type yet, and the ways to test all of them at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Ints, offsets_and_bytes
from sverify_cli.rows.conversion import ConversionError


@dataclass(frozen=True)
class Cells:
    values: pa.Array
    """Text, unless the format has types of its own."""
    literal: pa.Array | None = None
    """Which cells were not strings in JSON or a spreadsheet. Those follow no local spelling."""
    from_json: bool = False
    null_markers: Sequence[str] = ()
    are_durations: bool = False
    """A spreadsheet says that `36:00:00` is a length of time."""
    absent: pa.Array | None = None
    """Which cells are NULL because their JSON object lacks the key. Kept only under `--fill-missing`."""
    has_fractions: bool = False
    """A database's numbers are among the text, so 1.234 may be one of them, and is never read as a thousand."""
    all_quoted: bool = False
    """The file's writer quotes every cell, so `""` is its only way to write NULL."""
    counts_from_1904: bool = False
    """The workbook numbers its days as Excel for the Mac once did."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def present(self) -> "Cells":
        """The cells that decide the column's type: all of them, but for those that a sparse column lacks."""
        return self

    def slice(self, start: int, stop: int) -> "Cells":
        return self._picked(lambda array: array[start:stop])

    def take(self, rows: Ints) -> "Cells":
        return self._picked(lambda array: array.take(rows))

    def _picked(self, pick: Callable[[pa.Array], pa.Array]) -> "Cells":
        literal, absent = (None if flags is None else pick(flags) for flags in (self.literal, self.absent))
        return replace(self, values=pick(self.values), literal=literal, absent=absent)

    @property
    def bare(self) -> pa.Array:
        """The text as a column that is not text takes it: trimmed, with what is empty or a marker as NULL."""
        # In Python 3.11 a `cached_property` has one lock for all instances, so threads would wait for each other.
        if "_bare" not in vars(self):
            vars(self)["_bare"] = self._stripped()
        return vars(self)["_bare"]

    def _stripped(self) -> pa.Array:
        offsets, content = offsets_and_bytes(self.values)
        has_empty = (offsets[1:] == offsets[:-1]).sum() > self.values.null_count
        if self.null_markers or has_empty or content.min(initial=255) <= ord(" "):
            return nulled(pc.ascii_trim_whitespace(self.values), ["", *self.null_markers])
        return self.values


def nulled(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    if not markers:
        return text
    return pc.if_else(pc.is_in(text, pa.array(markers, pa.string())), pa.scalar(None, pa.string()), text)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def require(flags: pa.Array) -> None:
    """Raise ConversionError if any flag is false. NULL flags pass."""
    if flags.false_count:
        raise ConversionError


def replaced_where(text: pa.Array, chosen: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a costly change to the chosen cells alone."""
    if not chosen.true_count:
        return text
    chosen = chosen.fill_null(False)
    return pc.replace_with_mask(text, chosen, change(text.filter(chosen)))
