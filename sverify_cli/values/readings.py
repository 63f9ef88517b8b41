"""The ways to read a column: its candidate readings, from the narrowest to the widest.

A column takes the first candidate that every cell seen so far fits. A cell that does not fit rules that one out for
good, so the outcome does not depend on the order of the rows.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.types import ConversionError
from sverify_cli.values import numbers
from sverify_cli.values.cells import Cells, Standardise, matches, replaced_where, require

Parse = Callable[[Cells], pa.Array]
DECIMAL_DIGITS = 38
POINT, COMMA = ".", ","
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
_QUICK_LOOK = 16
_FIRST_TEXTS = 4
# Finding cells that do not fit costs a few calls each. With this many in a row, the column has changed.
_MOST_IN_A_ROW = 1000


@dataclass(frozen=True)
class Doubt:
    """Cells that have several readings, or have lost something. A file that has one is refused."""

    cells: Callable[[Cells], pa.Array]
    """Which they are."""
    problem: str
    hint: str | Callable[[str], str]
    """COLUMN stands for the column's name. A function is given the cell."""


@dataclass(frozen=True)
class Spelling:
    """A decimal mark, or an order of day and month. Under its rival, 1.250 and 03/04/2030 are other values."""

    choice: str
    standardise: Standardise
    rival: Standardise

    @property
    def is_of_dates(self) -> bool:
        return self.choice in (DAY_FIRST, MONTH_FIRST)

    def text(self, cells: Cells) -> pa.Array:
        return _standardised(cells, self.standardise)

    def rival_text(self, cells: Cells) -> pa.Array:
        return _standardised(cells, self.rival)

    def ambiguous(self, cells: Cells) -> pa.Array | None:
        """Which cells the rival reads otherwise. None if there is one that it cannot read, which settles the matter."""
        try:
            self.rival_text(cells.slice(0, _QUICK_LOOK))
            theirs = self.rival_text(cells)
        except ConversionError:
            return None
        return pc.not_equal(self.text(cells), theirs)


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    parse: Parse
    """Raises ConversionError unless every cell fits."""
    widen: Callable[[Cells], "Reading"] | None = None
    """Adapts a reading that has parameters, such as a decimal's scale or a struct's fields, to more cells."""
    screen: str = ""
    """A pattern for Python's `re` that every cell which fits matches. Arrow compiles a pattern anew on every call, so
    trying each candidate on it would take longer than reading a short column."""
    style: str = ""
    """How the cells are written, unless that is the standard way: `grouped`, `money`, `percent`, a date format..."""
    spelling: Spelling | None = None
    doubt: Doubt | None = None

    @property
    def choice(self) -> str | None:
        return self.spelling.choice if self.spelling else None


Candidates = tuple[Reading, ...]


def _standardised(cells: Cells, standardise: Standardise) -> pa.Array:
    if cells.has_fractions and len(fractions := cells.bare.filter(matches(cells.bare, numbers.MAYBE_GROUPED))):
        require(pc.equal(standardise(fractions), fractions))
    if cells.literal is None:
        return standardise(cells.bare)
    return replaced_where(cells.bare, pc.invert(cells.literal), standardise)


def narrowed(candidates: Candidates, cells: Cells) -> Candidates:
    """The candidates from the first that these cells fit. Empty if there is none."""
    # Most wrong ones fail on the first few cells, which spares a look at all of them.
    parts = (cells.slice(0, _QUICK_LOOK), cells) if len(cells) > 8 * _QUICK_LOOK else (cells,)
    is_screened = any(reading.screen for reading in candidates)
    texts = cells.bare.drop_null()[:_FIRST_TEXTS].to_pylist() if is_screened else []
    may_fit = cache(lambda screen: not screen or all(re.fullmatch(screen, text) for text in texts))
    for number, reading in enumerate(candidates):
        if not may_fit(reading.screen):
            continue
        try:
            for part in parts:
                if reading.widen:
                    wider = reading.widen(part)
                    reading = replace(reading, type=wider.type, parse=wider.parse, widen=wider.widen)
                # Widening is the first look of such a reading: a struct has no fields yet if those cells are NULL.
                if part is cells or not reading.widen:
                    reading.parse(part)
        except ConversionError:
            continue
        return (reading, *candidates[number + 1 :])
    return ()


def first_failure(parse: Parse, cells: Cells) -> int | None:
    """The first cell that `parse` rejects."""
    return next(_failures((Reading(pa.null(), parse),), cells), None)


def unfit_rows(candidates: Candidates, cells: Cells, most: int | None = None) -> list[int]:
    """Each distinct value is tried once. Empty past `most`, or if the column itself does not fit."""
    if narrowed(candidates, cells):
        return []
    codes: Ints = np.arange(len(cells))
    if cells.values.type == pa.string() and cells.literal is None:
        codes = cells.values.dictionary_encode("encode").indices.to_numpy()
    bad: list[int] = []
    for code in _failures(candidates, cells.take(np.unique(codes, return_index=True)[1])):
        bad.append(code)
        is_run = len(bad) >= _MOST_IN_A_ROW and bad[-_MOST_IN_A_ROW] == code + 1 - _MOST_IN_A_ROW
        if is_run or len(bad) == most:
            return []
    return list(map(int, np.flatnonzero(np.isin(codes, bad))))


def _failures(candidates: Candidates, cells: Cells, start: int = 0) -> Iterator[int]:
    """The cells that fit none of the candidates, in order. They are found by halving."""
    if not len(cells) or narrowed(candidates, cells):
        return
    if middle := len(cells) // 2:
        yield from _failures(candidates, cells.slice(0, middle), start)
        yield from _failures(candidates, cells.slice(middle, len(cells)), start + middle)
    else:
        yield start
