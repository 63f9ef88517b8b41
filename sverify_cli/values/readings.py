"""The ways to read a column, as a ladder from the narrowest to the widest.

A column stands on the first rung that every cell seen so far fits. A cell that does not fit moves it down for good,
so the outcome does not depend on the order of the rows.
"""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from sverify_cli.rows.conversion import ConversionError
from sverify_cli.values import numbers
from sverify_cli.values.cells import Cells

Parse = Callable[[Cells], pa.Array]
DECIMAL_DIGITS = 38
_QUICK_LOOK = 16
_FIRST_TEXTS = 4


@dataclass(frozen=True)
class Remark:
    """Something to say about a column that ends on a rung."""

    text: str
    """COLUMN in it stands for the column's name."""
    example: Parse
    """The cell to show is the first that this rejects."""
    refuses: bool = False


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    parse: Parse
    """Raises ConversionError unless every cell fits."""
    widen: Callable[[Cells], "Reading"] | None = None
    """Adapts a reading that has parameters, such as a decimal's scale or a struct's fields, to more cells."""
    remark: Remark | None = None
    reads_decimal_commas: bool = False
    may_fit: Callable[[str], object] | None = None
    """False for the bare text of a cell that cannot fit. Arrow compiles a pattern anew on every call, so trying each
    rung on it would take longer than reading a short column."""

    def remarking(self, remark: Remark | None) -> "Reading":
        return replace(self, remark=remark)


Candidates = tuple[Reading, ...]


def decimal_reading(text_of: Parse, scale: int) -> Reading:
    """Decimals with at least this scale, and as much more as the cells need."""
    if scale > DECIMAL_DIGITS:
        raise ConversionError
    kind = pa.decimal128(DECIMAL_DIGITS, scale)
    return Reading(
        kind,
        lambda cells: numbers.parse_number(text_of(cells), kind),
        lambda cells: decimal_reading(text_of, max(scale, numbers.decimal_places(text_of(cells)))),
    )


def narrowed(ladder: Candidates, cells: Cells) -> Candidates:
    """The ladder from the first rung that these cells fit. Empty if there is none."""
    # Most wrong rungs fail on the first few cells, which spares a look at all of them.
    parts = (cells.slice(0, _QUICK_LOOK), cells) if len(cells) > 8 * _QUICK_LOOK else (cells,)
    is_screened = any(reading.may_fit for reading in ladder)
    texts = bare_texts(cells.present.values.drop_null()[:_FIRST_TEXTS], cells.null_markers) if is_screened else []
    for number, reading in enumerate(ladder):
        if reading.may_fit and not all(map(reading.may_fit, texts)):
            continue
        try:
            for part in parts:
                reading = reading.widen(part) if reading.widen else reading
                reading.parse(part.present)
        except ConversionError:
            continue
        return (reading, *ladder[number + 1 :])
    return ()


def bare_texts(few: pa.Array, null_markers: Sequence[str]) -> list[str]:
    """What `Cells.bare` leaves of a few values, for a tenth of what Arrow's calls cost."""
    trimmed = (text.strip(string.whitespace) for text in filter(None, few.to_pylist()))
    return [text for text in trimmed if text and text not in null_markers]


def first_failure(parse: Parse, cells: Cells) -> int | None:
    """The first cell that `parse` rejects, found by halving."""

    def fits(start: int, stop: int) -> bool:
        try:
            parse(cells.slice(start, stop))
        except ConversionError:
            return False
        return True

    low, high = 0, len(cells)
    if fits(low, high):
        return None
    if not fits(0, 1):  # The usual case.
        return 0
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(low, middle) else (low, middle)
    return low
