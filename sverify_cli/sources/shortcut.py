"""Tonight's file is mostly last night's, so only its new lines need be parsed.

A line whose hash is known stands for the stored row that it was read as, provided that everything is the same which
decides what a line means. The shortcut is taken only to a quiet success. At anything else, be it an error, a notice or
a cell that needs another type, it is given up without a trace, and the whole file is read as if there were none.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from sverify_cli.errors import Damaged
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_scan import LineScan, NotByLines, first_hashes, hashes_of_rows
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change, fits_in_memory
from sverify_cli.rows.hashes import Hashes
from sverify_cli.rows.index import spliced
from sverify_cli.rows.ordering import is_shuffled
from sverify_cli.rows.origins import MOST_HASHES, origins
from sverify_cli.rows.placement import GONE
from sverify_cli.rows.recognition import Recognised, Turnover
from sverify_cli.rows.stream import Rows
from sverify_cli.rows.types import named_types, plain_schema
from sverify_cli.store import policy
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.line_cache import KnownLines, LineCache, new_secret
from sverify_cli.store.staging import Staged, unwritten
from sverify_cli.store.table import Table

SMALLEST_FILE = 8 << 20
_MOST_BYTES_LOADED = 128 << 20
_SAMPLED_SPANS = 4  # Enough of a shuffled file's first lines were once among so many times as many.


@dataclass(frozen=True)
class Shortcut:
    """For one delivery to a table whose current version, if it has one, is `head`."""

    table: Table
    cache: LineCache
    head: Entry | None
    reader: TypedRows
    lines: Lines
    any_order: bool

    @classmethod
    def of(cls, table: Table, head: Entry | None, rows: Rows, *, any_order: bool) -> Self | None:
        """None for anything but a large text file."""
        if not isinstance(rows, TypedRows) or table.line_cache is None or (lines := rows.grid.lines) is None:
            return None
        is_large = lines.end - lines.start >= SMALLEST_FILE
        return cls(table, table.line_cache, head, rows, lines, any_order) if is_large else None

    def stage(self) -> Staged | None:
        """None if the whole file must be read."""
        head, meaning, layout = self.head, self.reader.meaning, self.reader.layout
        if head is None or meaning is None or head.contents.types != named_types(plain_schema(layout)):
            return None
        with self.reader.findings.on_trial(), suppress(NotByLines, Damaged):
            return unwritten(*self._recognise(head, meaning), layout, is_canonical=head.contents.is_canonical)
        return None

    def _can_stand_in(self, contents: Contents) -> bool:
        """Only in canonical form is a stored row sure to be identical to its line's, and not merely equal."""
        return self.any_order or contents.is_canonical

    def _recognise(self, head: Entry, meaning: str) -> tuple[Recognised, KnownLines]:
        known = self.cache.load(head.contents, meaning) if self._can_stand_in(head.contents) else None
        if known is None or (not self.any_order and self._begins_shuffled(known)):
            raise NotByLines
        doubts, most = self.reader.doubts_so_far(), min(2 * len(known.hashes), MOST_HASHES - len(known.hashes))
        scan = LineScan.of(self.lines, known.secret, most, doubts.telltales)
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

    def _turnover(self, contents: Contents, known: Hashes, delivered: Hashes) -> Turnover:
        turnover = Turnover.of(origins(known, delivered), len(known), any_order=self.any_order)
        # A new snapshot has the delivery's own order, which `any_order` has not kept.
        has_room = not self.any_order or policy.may_be_patched(contents, len(delivered), len(turnover.fresh))
        if not (has_room and self._is_small(len(turnover), contents)):
            raise NotByLines
        return turnover

    def _is_small(self, changed: int, contents: Contents) -> bool:
        size = changed * (self.lines.end - self.lines.start) // max(contents.rows, 1)
        can_be_held = size <= _MOST_BYTES_LOADED and fits_in_memory(changed, len(contents.schema))
        return can_be_held and 2 * changed <= contents.rows

    def lesson(self, delivered: Staged, stored: Contents, changed: int) -> Callable[[], None] | None:
        """What to do after the commit, for the next delivery. It holds no rows, so that their memory can go first."""
        head, meaning = self.head, self.reader.meaning
        if meaning is None or not self.reader.findings.is_silent:
            return None
        if head is None:
            return partial(self._teach, meaning, None, None)
        # After a large change or a shuffle, the next delivery will probably be one too.
        is_in_order = self.any_order or delivered.recognised or stored.snapshot == head.contents.snapshot
        if not (is_in_order and self._is_small(changed, stored) and self._can_stand_in(stored)):
            return None
        # Pending changes are added up before they are applied, which may give another order.
        is_reordered = self.any_order and (not delivered.recognised or stored.pending != head.contents.pending)
        return partial(self._teach, meaning, delivered.lines, delivered.rows.index.positions if is_reordered else None)

    def _teach(self, meaning: str, known: KnownLines | None, staged_positions: Ints | None) -> None:
        """`staged_positions` are those of the staged rows' index, if the rows were stored in another order."""
        with suppress(NotByLines, Damaged, OSError, MemoryError):
            entry = self.table.log.head()
            order = None if staged_positions is None else _order(self.table.rows(entry), staged_positions)
            known = known or self._scanned(entry.contents.rows)
            known = known if order is None else replace(known, hashes=known.hashes[order])
            self.cache.store(entry.contents, meaning, known)

    def _scanned(self, rows: int) -> KnownLines:
        secret, telltales = new_secret(), self.reader.doubts_so_far().telltales
        return KnownLines(secret, hashes_of_rows(self.lines, secret, rows, telltales))


def _order(stored: Bag, staged_positions: Ints) -> Ints:
    """Where each stored row was among the staged ones. Both indexes list them in the order of their hashes."""
    order = np.empty_like(staged_positions)
    order[stored.index.positions] = staged_positions
    return order


def _put_in_stored_order(delivered: Hashes, fresh: Ints, old: Hashes, removed: Ints) -> None:
    """In place, since new memory of that size takes longer to get than to fill."""
    filled = 0
    for part in spliced(old, removed, delivered[fresh], np.full(len(fresh), len(old))):
        delivered[filled : filled + len(part)] = part
        filled += len(part)
