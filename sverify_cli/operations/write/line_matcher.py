"""Reading only the new lines of a delivery."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sverify_cli.errors import Damaged
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_hashes import new_secret
from sverify_cli.formats.line_scan import LineScan, NotByLines, first_hashes, hashes_of_rows
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change, MatchedRows, RowMoves, fits_in_memory
from sverify_cli.rows.hashes import Hashes
from sverify_cli.rows.index import origins, spliced
from sverify_cli.rows.ordering import is_shuffled
from sverify_cli.rows.placement import GONE
from sverify_cli.rows.stream import Rows
from sverify_cli.rows.types import named_types, plain_schema
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.line_cache import KnownLines, LineCache
from sverify_cli.store.staging import Staged, unwritten
from sverify_cli.store.storage import may_be_patched
from sverify_cli.store.table import Table

SMALLEST_FILE = 8 << 20
_MOST_BYTES_LOADED = 128 << 20
_SAMPLED_ROWS = 1000
_SAMPLED_SPANS = 4  # Enough of a shuffled file's first lines were once among so many times as many.


@dataclass(frozen=True)
class LineMatcher:
    """For one delivery to a table whose current version is `head`."""

    table: Table
    cache: LineCache
    head: Entry
    reader: TypedRows
    lines: Lines
    any_order: bool

    @classmethod
    def of(cls, table: Table, head: Entry | None, rows: Rows, *, any_order: bool) -> Self | None:
        """None for anything but a large text file. A first load is not slowed for a second that may never come."""
        if head is None or table.line_cache is None:
            return None
        if not isinstance(rows, TypedRows) or (lines := rows.grid.lines) is None:
            return None
        is_large = lines.end - lines.start >= SMALLEST_FILE
        return cls(table, table.line_cache, head, rows, lines, any_order) if is_large else None

    def stage(self) -> Staged | None:
        """None if the whole file must be read."""
        head, meaning, layout = self.head, self.reader.meaning, self.reader.layout
        if meaning is None or not self._has_the_same_columns:
            return None
        with self.reader.findings.on_trial(), suppress(NotByLines, Damaged):
            return unwritten(*self._recognise(head, meaning), layout, is_canonical=head.contents.is_canonical)
        return None

    def expects_change(self) -> bool:
        """Whether the whole file is likely to be stored as a change, where no earlier delivery shows it."""
        if self.head.operation == "replace" or not self._has_the_same_columns:
            return False
        if self.any_order:
            return True
        with suppress(Damaged):
            first = self.reader.first_rows().head(_SAMPLED_ROWS).loaded()
            return 2 * len(self.table.rows(self.head).head(2 * _SAMPLED_ROWS).lacking(first)) < len(first)
        return False

    @property
    def _has_the_same_columns(self) -> bool:
        return list(self.head.contents.types.items()) == list(named_types(plain_schema(self.reader.layout)).items())

    def _can_stand_in(self, contents: Contents) -> bool:
        """Only in canonical form is a stored row sure to be identical to its line's, and not merely equal."""
        return self.any_order or contents.is_canonical

    def _recognise(self, head: Entry, meaning: str) -> tuple[MatchedRows, KnownLines]:
        known = self.cache.load(head.contents, meaning) if self._can_stand_in(head.contents) else None
        if known is None or (not self.any_order and self._begins_shuffled(known)):
            raise NotByLines
        doubts = self.reader.doubts_so_far()
        scan = LineScan.beside(known.hashes, self.lines, known.secret, doubts)
        with meanwhile((old := self.table.rows(head)).check):  # Its rows will stand in for the delivery's.
            turnover = self._turnover(head.contents, known.hashes, scan.hashes)
        fresh_rows = scan.rows_at(turnover.fresh, self.reader, doubts)
        if not self.reader.findings.is_silent:
            raise NotByLines
        change = Change.between(MemoryBag(old.select(turnover.leaving).table().combine_chunks()), fresh_rows)
        if len(change.inserts) < len(fresh_rows):  # A row has only been spelled in another way.
            raise NotByLines
        found = turnover.applied_to(old, change)
        if self.any_order:
            _put_in_stored_order(scan.hashes, turnover.fresh, known.hashes, found.placement.removed)
        return found, replace(known, hashes=scan.hashes)

    def _begins_shuffled(self, known: KnownLines) -> bool:
        first = first_hashes(self.lines, known.secret)
        were = origins(known.hashes[: _SAMPLED_SPANS * len(first)], first)
        return is_shuffled(were[were != GONE])

    def _turnover(self, contents: Contents, known: Hashes, delivered: Hashes) -> RowMoves:
        turnover = RowMoves.of(origins(known, delivered), len(known), any_order=self.any_order)
        # A new snapshot has the delivery's own order, which `any_order` has not kept.
        has_room = not self.any_order or may_be_patched(contents, len(delivered), len(turnover.fresh))
        if not (has_room and self._is_small(len(turnover), contents)):
            raise NotByLines
        return turnover

    def _is_small(self, changed: int, contents: Contents) -> bool:
        size = changed * (self.lines.end - self.lines.start) // max(contents.rows, 1)
        can_be_held = size <= _MOST_BYTES_LOADED and fits_in_memory(changed, len(contents.schema))
        return can_be_held and 2 * changed <= contents.rows

    def lesson(self, delivered: Staged, stored: Contents, changed: int) -> "LineCacheUpdate | None":
        """What this delivery can teach the next, if it is worth the time."""
        head, meaning = self.head, self.reader.meaning
        if meaning is None or not self.reader.findings.is_silent:
            return None
        lesson = LineCacheUpdate(self.reader, self.lines, meaning, stored.rows, delivered.lines)
        # After a large change or a shuffle, the next delivery will probably be one too.
        is_in_order = self.any_order or delivered.recognised or stored.snapshot == head.contents.snapshot
        if not (is_in_order and self._is_small(changed, stored) and self._can_stand_in(stored)):
            return None
        if self.any_order and not delivered.recognised:
            lesson.staged_positions = delivered.rows.index.positions
        return lesson


def _put_in_stored_order(delivered: Hashes, fresh: Ints, old: Hashes, removed: Ints) -> None:
    """In place, since new memory of that size takes longer to get than to fill."""
    filled = 0
    for part in spliced(old, removed, delivered[fresh], np.full(len(fresh), len(old))):
        delivered[filled : filled + len(part)] = part
        filled += len(part)


@dataclass
class LineCacheUpdate:
    """It holds no rows, so that their memory can go before it is stored."""

    reader: TypedRows
    lines: Lines
    meaning: str
    rows: int
    known: KnownLines | None
    """In the order of the staged rows."""
    staged_positions: Ints | None = None
    """Those of the staged rows' index, if the rows are stored in another order."""

    def prepare(self) -> None:
        """Hash the lines, unless the shortcut has. For any thread."""
        if self.known is None:
            with suppress(NotByLines, OSError, MemoryError):
                secret, telltales = new_secret(), self.reader.doubts_so_far().telltales
                self.known = KnownLines(secret, hashes_of_rows(self.lines, secret, self.rows, telltales))

    def store(self, table: Table) -> None:
        """After the commit, and under its lock."""
        if (known := self.known) is None or table.line_cache is None:
            return
        with suppress(Damaged, OSError, MemoryError):
            entry = table.log.head()
            if self.staged_positions is not None:
                # Both indexes list the same rows in the same order, that of their hashes.
                order = np.empty_like(self.staged_positions)
                order[table.rows(entry).index.positions] = self.staged_positions
                known = replace(known, hashes=known.hashes[order])
            table.line_cache.store(entry.contents, self.meaning, known)
