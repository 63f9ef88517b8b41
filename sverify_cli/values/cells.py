"""A column of cells that have no type yet, and the ways to test all of them at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes
from sverify_cli.rows.types import ConversionError

Standardise = Callable[[pa.Array], pa.Array]
"""Text in a local spelling to the standard one. Raises ConversionError unless every cell is spelled so."""
_MISSING_WORDS = ("NA", "N/A", "N.A.", "NULL", "(NULL)", "<NA>", "NONE", "NIL", "NaT")
_SPREADSHEET_ERRORS = ("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00", "1900-01-00")
# Among numbers, dates or booleans, each of these can only mean that there is no value.
COMMON_MARKERS = (
    *(spelling for word in _MISSING_WORDS for spelling in (word, word.lower(), word.title())),
    *_SPREADSHEET_ERRORS,
    *_ZERO_DATES,
    *("-", "--", "\u2013", "\u2014", "?", ".", "\\N"),
)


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
    """Which cells are NULL because their JSON object lacks the key."""
    has_fractions: bool = False
    """A database's numbers are among the text, so 1.234 may be one of them, and is never read as a thousand."""
    counts_from_1904: bool = False
    """The workbook numbers its days as Excel for the Mac once did."""
    unit: str = ""
    """The currency or percent sign that a workbook's format shows beside the numbers."""

    def __len__(self) -> int:
        return len(self.values)

    def with_common_markers(self) -> "Cells":
        offsets, content = offsets_and_bytes(self.values)
        last_bytes = content.take(offsets[1:] - 1, mode="clip") if len(content) else content
        if ((last_bytes >= ord("0")) & (last_bytes <= ord("9"))).all() and b"-00" not in content.tobytes():
            return self  # Only the zero dates end in a digit.
        return replace(self, null_markers=[*self.null_markers, *COMMON_MARKERS])

    @property
    def has_common_markers(self) -> bool:
        """Whether they are read as NULL."""
        return tuple(self.null_markers[-len(COMMON_MARKERS) :]) == COMMON_MARKERS

    @property
    def common_markers(self) -> pa.Array:
        """Which cells are NULL only because they have one."""
        unnamed = sorted(set(COMMON_MARKERS) - set(self.null_markers[: -len(COMMON_MARKERS)]))
        return pc.is_in(pc.ascii_trim_whitespace(self.values), pa.array(unnamed, pa.string()))

    @property
    def has_strings(self) -> bool:
        """Whether some value is written as text, as all are in CSV."""
        return self.literal is None or bool(pc.and_not(self.bare.is_valid(), self.literal).true_count)

    def spelled(self, pattern: str) -> pa.Array:
        """Which cells match. A number in JSON or a spreadsheet has no spelling of its own, and never does."""
        found = matches(self.bare, pattern)
        return found if self.literal is None else pc.and_not(found, self.literal)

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
            offsets, content = offsets_and_bytes(text := self.values)
            has_empty = (offsets[1:] == offsets[:-1]).sum() > text.null_count
            edges = (content.take(each, mode="clip").min() for each in (offsets[:-1], offsets[1:] - 1))
            if self.null_markers or has_empty or (content.min(initial=255) <= ord(" ") and min(edges) <= ord(" ")):
                text = nulled(pc.ascii_trim_whitespace(text), ["", *self.null_markers])
            vars(self)["_bare"] = text
        return vars(self)["_bare"]


def blank_rows(columns: Sequence[Cells]) -> Ints:
    """Those in which each cell is empty, only spaces, or a marker."""
    rows = np.flatnonzero(as_mask(columns[0].bare.is_null()))
    for cells in columns[1:]:
        if len(rows):
            rows = rows[as_mask(cells.take(rows).bare.is_null())]
    return rows


def nulled(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    if not markers:
        return text
    return pc.if_else(pc.is_in(text, pa.array(markers, pa.string())), pa.scalar(None, pa.string()), text)


def concat(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def may_hold(text: pa.Array, part: str) -> bool:
    """False only if no cell has it. Far quicker than a pattern."""
    return part.encode() in bytes(text.buffers()[2] or b"")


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
