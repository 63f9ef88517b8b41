"""Line matching for `diff`: of two large files that are written alike, the second is parsed only where it differs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sverify_cli.formats import spool
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.line_scan import LineMatch, NotByLines, hash_lines, worth_matching
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import possibly_repeated_rows
from sverify_cli.rows.placement import GONE, all_but


@dataclass(frozen=True)
class Reader:
    """One file's rows, and what its parser finds."""

    rows: TypedRows
    of_parser: Findings

    @property
    def is_silent(self) -> bool:
        """Whether there is nothing to say of the file so far."""
        return self.rows.findings.is_silent and self.of_parser.is_silent


class MatchedFile(Bag):
    """Rows of which most are an `earlier` bag's. The file is parsed whole only if they are all asked for."""

    def __init__(self, reader: TypedRows, earlier: Bag, origins: Ints, fresh: MemoryBag) -> None:
        """`origins` has for each row its position in `earlier`, or GONE if it is the next of `fresh`."""
        super().__init__(earlier.schema, len(origins))
        self.earlier, self._reader, self._origins, self._fresh = earlier, reader, origins, fresh

    @cached_property
    def _whole(self) -> Bag:
        return self._reader.feed(spool.held)

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._whole.batches(columns)

    def unmatched(self, key: Sequence[str]) -> tuple[Bag, Bag]:
        """`earlier` and these rows, without most of those that they share. Comparing what is left gives the same.

        A matched row stays if another row has its `key`. The key may then repeat, which `diff` must say; or the rows
        are equal but spelled differently, and which of them is shown must not depend on their lines.
        """
        old, fresh, origins = self.earlier, self._fresh, self._origins
        both = Change(MemoryBag.empty(self.schema), fresh).applied_to(old)
        stays = np.zeros(len(both) + 1, np.bool_)  # The spare one at the end is what GONE indexes.
        stays[possibly_repeated_rows(both, key)] = stays[GONE] = True
        is_kept = stays[origins]
        old_rest, new_rest = np.flatnonzero(all_but(origins[~is_kept], len(old))), origins[is_kept]
        if not _can_be_held(max(len(old_rest), len(new_rest)), len(self), self._reader.grid.extent):
            return old, self
        before = old.select(old_rest).table().combine_chunks()
        if len(new_rest) == len(fresh):
            return MemoryBag(before), fresh
        is_fresh = new_rest == GONE
        slots = np.where(is_fresh, len(before) + np.cumsum(is_fresh) - 1, np.searchsorted(old_rest, new_rest))
        return MemoryBag(before), MemoryBag(pa.concat_tables([before, fresh.table()]).take(slots))


def matched_file(new: Reader, old: Reader, old_rows: Bag) -> MatchedFile | None:
    """`old` has been read to its end. None if `new` must be too."""
    before, lines = old.rows.grid.lines, worth_matching(new.rows)
    if before is None or lines is None:
        return None
    if not (old_rows and old.is_silent and before.stand_alone() and new.rows.reads_as(old.rows)):
        return None
    with new.rows.findings.on_trial(), new.of_parser.on_trial(), suppress(NotByLines):
        match = LineMatch(new.rows, lines, hash_lines(before, len(old_rows)))
        if _can_be_held(len(match.fresh), len(match.origins), lines.end - lines.start):
            fresh = match.fresh_rows()
            return MatchedFile(new.rows, old_rows, match.origins, fresh) if new.is_silent else None
    return None


def without_matched_rows(old: Bag, new: Bag, key: Sequence[str]) -> tuple[Bag, Bag]:
    """Both sides of a comparison, less what their lines have shown them to share."""
    return new.unmatched(key) if isinstance(new, MatchedFile) and new.earlier is old else (old, new)


def _can_be_held(count: int, rows: int, size: int) -> bool:
    """Whether `count` rows, of a file with so many rows and bytes, are its smaller part and fit in memory."""
    return 2 * count <= rows and count * size <= rows * spool.MOST_BYTES_HELD
