"""A file that mostly repeats the lines of another, so that only its other lines need be parsed.

As with a nightly delivery, this is tried only to a quiet success. At an error, a notice or a cell that needs another
type it is given up without a trace, and the whole file is read.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sverify_cli.formats import spool
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_hashes import new_secret
from sverify_cli.formats.line_scan import LineScan, NotByLines, hashes_of_rows
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.index import origins
from sverify_cli.rows.placement import GONE

SMALLEST_FILE = 8 << 20


@dataclass(frozen=True)
class Reader:
    """One file's rows, and what its parser finds."""

    rows: TypedRows
    of_parser: Findings

    @property
    def is_silent(self) -> bool:
        """Whether there is nothing to say of the file so far."""
        return self.rows.findings.is_silent and self.of_parser.is_silent


class Repeating(Bag):
    """Rows of which most are an `earlier` bag's. The file is parsed whole only if they are all asked for."""

    def __init__(self, reader: TypedRows, earlier: Bag, origins: Ints, fresh: MemoryBag) -> None:
        super().__init__(earlier.schema, len(origins))
        self._reader, self.earlier, self.fresh = reader, earlier, fresh
        self.origins = origins
        """For each row its position in `earlier`, or GONE if it is the next of `fresh`."""

    @cached_property
    def _whole(self) -> Bag:
        return self._reader.feed(spool.held)

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._whole.batches(columns)

    def fits_in_memory(self, count: int) -> bool:
        """Whether that many of its rows may be loaded."""
        return _is_modest(count, len(self), self._reader.grid.extent)


def repeating(new: Reader, old: Reader, old_rows: Bag) -> Repeating | None:
    """`old` has been read to its end. None if `new` must be too."""
    before, lines = old.rows.grid.lines, new.rows.grid.lines
    if before is None or lines is None or lines.end - lines.start < SMALLEST_FILE:
        return None
    if old_rows and old.is_silent and new.rows.reads_as(old.rows):
        with new.rows.findings.on_trial(), new.of_parser.on_trial(), suppress(NotByLines):
            return _recognised(new, lines, before, old_rows)
    return None


def _recognised(new: Reader, lines: Lines, before: Lines, old_rows: Bag) -> Repeating:
    secret, doubts = new_secret(), new.rows.doubts_so_far()
    if doubts.telltales is None:
        raise NotByLines
    known = hashes_of_rows(before, secret, len(old_rows))
    scan = LineScan.beside(known, lines, secret, doubts)
    found = origins(known, scan.hashes)
    if not _is_modest(len(unknown := np.flatnonzero(found == GONE)), len(found), lines.end - lines.start):
        raise NotByLines
    fresh = scan.rows_at(unknown, new.rows, doubts)
    if not new.is_silent:
        raise NotByLines
    return Repeating(new.rows, old_rows, found, fresh)


def _is_modest(count: int, rows: int, size: int) -> bool:
    """Whether that many rows of a file of this size are the smaller part of it, and can be held."""
    return 2 * count <= rows and count * size <= rows * spool.MOST_BYTES_HELD
