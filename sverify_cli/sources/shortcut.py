"""Tonight's file is mostly last night's, so only its new lines need be parsed.

A line whose hash is known stands for the stored row that it was read as, provided that everything is the same which
decides what a line means. The shortcut is taken only to a quiet success. At anything else, be it an error, a notice or
a cell that needs another type, it is given up without a trace, and the whole file is read as if there were none.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from sverify_cli.errors import Damaged
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_scan import LineScan, NotByLines, first_hashes
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import meanwhile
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
from sverify_cli.store.entry import Entry
from sverify_cli.store.line_cache import KnownLines, LineCache, new_secret
from sverify_cli.store.staging import Staged, unwritten
from sverify_cli.store.table import Table

SMALLEST_FILE = 8 << 20
_MOST_BYTES_LOADED = 128 << 20


class Shortcut:
    """For one delivery to a table whose current version, if it has one, is `head`."""

    def __init__(
        self, table: Table, cache: LineCache, head: Entry | None, reader: TypedRows, lines: Lines, any_order: bool
    ) -> None:
        self._table, self._cache, self._head = table, cache, head
        self._reader, self._lines, self._any_order = reader, lines, any_order
        self._known: KnownLines | None = None
        """The lines of the staged rows, if the shortcut was taken."""
        self._staged_order: Ints | None = None
        self._is_promising = False

    @classmethod
    def of(cls, table: Table, head: Entry | None, rows: Rows, *, any_order: bool) -> "Shortcut | None":
        if not isinstance(rows, TypedRows) or table.line_cache is None or (lines := rows.grid.lines) is None:
            return None
        is_large = lines.end - lines.start >= SMALLEST_FILE
        return cls(table, table.line_cache, head, rows, lines, any_order) if is_large else None

    def stage(self) -> Staged | None:
        """None if the whole file must be read."""
        head, meaning = self._head, self._reader.meaning
        if head is None or meaning is None or head.contents.types != named_types(plain_schema(self._reader.layout)):
            return None
        # Only in canonical form is a stored row sure to be identical to its line's, and not merely equal.
        if not (self._any_order or head.contents.is_canonical):
            return None
        with self._reader.findings.on_trial(), suppress(NotByLines, Damaged):
            found, self._known = self._recognise(head, meaning)
            return unwritten(found, self._reader.layout, is_canonical=head.contents.is_canonical)
        return None

    def _recognise(self, head: Entry, meaning: str) -> tuple[Recognised, KnownLines]:
        reader, doubts = self._reader, self._reader.doubts_so_far()
        if b"" in doubts.telltales or (known := self._cache.load(head.contents, meaning)) is None:
            raise NotByLines
        if not self._any_order and self._begins_shuffled(known):
            raise NotByLines
        most = min(2 * len(known.hashes), MOST_HASHES - len(known.hashes))
        scan = LineScan.of(self._lines, known.secret, most, doubts.telltales)
        with meanwhile((old := self._table.rows(head)).check):  # Its rows will stand in for the delivery's.
            turnover = self._turnover(head, known.hashes, scan.hashes)
        fresh_rows = scan.rows_at(turnover.fresh, reader, doubts)
        if not (reader.findings.is_silent and self._lines.file.is_untouched):
            raise NotByLines
        change = Change.between(old.select(turnover.leaving).loaded(), fresh_rows)
        if len(change.inserts) < len(fresh_rows):  # A row has only been spelled in another way.
            raise NotByLines
        found = turnover.applied_to(old, change)
        if self._any_order:
            _put_in_stored_order(scan.hashes, turnover.fresh, known.hashes, found.placement.removed)
        return found, replace(known, hashes=scan.hashes)

    def _begins_shuffled(self, known: KnownLines) -> bool:
        first = first_hashes(self._lines, known.secret)
        were = origins(known.hashes[: 4 * len(first)], first)
        return is_shuffled(were[were != GONE])

    def _turnover(self, head: Entry, known: Hashes, delivered: Hashes) -> Turnover:
        turnover = Turnover.of(origins(known, delivered), len(known), any_order=self._any_order)
        size = len(turnover) * (self._lines.end - self._lines.start) // len(delivered)
        if size > _MOST_BYTES_LOADED or not fits_in_memory(len(turnover), len(head.contents.schema)):
            raise NotByLines
        # A new snapshot has the delivery's own order.
        if self._any_order and not policy.may_be_patched(head.contents, len(delivered), len(turnover.fresh)):
            raise NotByLines
        return turnover

    def prepare(self, delivered: Staged, stored: Staged, changed: int) -> None:
        """Note what `teach` will need, so that the rows' memory can go first."""
        was_taken, head, contents = delivered.recognised is not None, self._head, stored.contents
        self._known = self._known if was_taken else None
        is_a_change = head is not None and (self._any_order or contents.snapshot == head.contents.snapshot)
        # After a large change or a shuffle, the next delivery will probably be one too.
        is_small = fits_in_memory(changed, len(contents.schema))
        self._is_promising = head is None or was_taken or (is_a_change and is_small)
        # Pending changes are added up before they are applied, which may give another order.
        if self._any_order and head is not None and (not was_taken or contents.pending != head.contents.pending):
            self._staged_order = delivered.rows.index.positions

    def teach(self) -> None:
        """After the commit, store the lines of the new version for the next delivery."""
        if not self._is_promising or (meaning := self._reader.meaning) is None or not self._reader.findings.is_silent:
            return
        with suppress(NotByLines, Damaged, OSError):
            entry = self._table.log.head()
            sources = None if self._staged_order is None else self._sources(entry, self._staged_order)
            known = self._known or self._scanned(entry.contents.rows)
            known = known if sources is None else replace(known, hashes=known.hashes[sources])
            self._cache.store(entry.contents, meaning, known)

    def _sources(self, entry: Entry, staged_order: Ints) -> Ints:
        """Where each stored row was among the staged ones. Both indexes list them in the order of their hashes."""
        sources = np.empty_like(staged_order)
        sources[self._table.rows(entry).index.positions] = staged_order
        return sources

    def _scanned(self, rows: int) -> KnownLines:
        scan = LineScan.of(self._lines, secret := new_secret(), rows)
        # No line can hold two rows, so if the counts agree each holds one.
        if len(scan.hashes) != rows or not self._lines.file.is_untouched:
            raise NotByLines
        return KnownLines(secret, scan.hashes)


def _put_in_stored_order(delivered: Hashes, fresh: Ints, old: Hashes, removed: Ints) -> None:
    """In place, since new memory of that size takes longer to get than to fill."""
    filled = 0
    for part in spliced(old, removed, delivered[fresh], np.full(len(fresh), len(old))):
        delivered[filled : filled + len(part)] = part
        filled += len(part)
