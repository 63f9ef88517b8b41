"""Line matching for `replace`: tonight's file is mostly last night's, so only its new lines need be parsed.

The line cache has a hash for each stored row, of the line that it was read from. Using it never changes an outcome:
at an error, a notice or a cell that needs another type, the whole file is read as if there were no cache.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sverify_cli.errors import Damaged
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_scan import LineMatch, NotByLines, hash_lines, worth_matching
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change, MatchedRows, RowMoves, fits_in_memory
from sverify_cli.rows.hashes import Hashes
from sverify_cli.rows.index import spliced
from sverify_cli.rows.line_hashes import KnownLines
from sverify_cli.rows.ordering import is_shuffled
from sverify_cli.rows.stream import Rows
from sverify_cli.rows.types import named_types, plain_schema
from sverify_cli.store.caches import Cache
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.proposal import Staged, unwritten
from sverify_cli.store.storage import may_be_patched
from sverify_cli.store.table import Table

_MOST_BYTES_LOADED = 128 << 20
_SAMPLED_ROWS = 100_000


@dataclass
class LineCacheUpdate:
    """A delivery's lines, to be kept for the next one. No failure here is an error.

    It holds no rows, so that their memory can be freed before it is stored.
    """

    lines: Lines
    meaning: str
    rows: int
    known: KnownLines | None
    """In the order of the staged rows."""
    staged_positions: Ints | None = None
    """Those of the staged rows' index, if the rows are stored in another order."""

    def prepare(self) -> None:
        """Hash the lines, unless matching them already has. For any thread."""
        if self.known is None:
            with suppress(NotByLines, OSError, MemoryError):
                self.known = hash_lines(self.lines, self.rows)

    def store(self, table: Table) -> None:
        """After the commit, and under its lock."""
        if (known := self.known) is None or table.cache is None:
            return
        with suppress(Damaged, OSError, MemoryError):
            entry = table.log.head()
            if self.staged_positions is not None:
                # Both indexes list the same rows in the same order, that of their hashes.
                order = np.empty_like(self.staged_positions)
                order[table.rows(entry).index.positions] = self.staged_positions
                known = replace(known, hashes=known.hashes[order])
            table.cache.store_lines(entry.contents, self.meaning, known)


@dataclass(frozen=True)
class LineMatcher:
    """For one delivery to a table whose current version is `head`. A first load only leaves its lines."""

    table: Table
    cache: Cache
    head: Entry | None
    reader: TypedRows
    lines: Lines
    any_order: bool

    @classmethod
    def of(cls, table: Table, head: Entry | None, rows: Rows, *, any_order: bool) -> Self | None:
        """None for anything but a large text file."""
        if table.cache is None or not isinstance(rows, TypedRows):
            return None
        lines = worth_matching(rows)
        return cls(table, table.cache, head, rows, lines, any_order) if lines else None

    def stage(self) -> Staged | None:
        """None if the whole file must be read."""
        if (head := self.head) is None or (meaning := self.reader.meaning) is None:
            return None
        if not (self._has_the_columns_of(head) and self._can_stand_in(head.contents)):
            return None
        with self.reader.findings.on_trial(), suppress(NotByLines, Damaged):
            return unwritten(*self._match(head, meaning), self.reader.layout, is_canonical=head.contents.is_canonical)
        return None

    def cache_update(self, delivered: Staged, stored: Contents, changed: int) -> LineCacheUpdate | None:
        """None unless the next delivery is likely to gain from this one's lines."""
        meaning = self.reader.meaning
        if meaning is None or not (self.reader.findings.is_silent and self._can_stand_in(stored)):
            return None
        update = LineCacheUpdate(self.lines, meaning, stored.rows, delivered.lines)
        if self.head is None:
            return update
        # After a large change or a shuffle, the next delivery will probably be one too.
        is_in_order = self.any_order or delivered.recognised or stored.snapshot == self.head.contents.snapshot
        if not (is_in_order and self._is_small(changed, stored)):
            return None
        if self.any_order and not delivered.recognised:
            update.staged_positions = delivered.rows.index.positions
        return update

    def _has_the_columns_of(self, head: Entry) -> bool:
        return list(head.contents.types.items()) == list(named_types(plain_schema(self.reader.layout)).items())

    def _can_stand_in(self, contents: Contents) -> bool:
        """Whether the stored rows can stand in for their lines. A stored -0.0 may have been delivered as 0.0."""
        return self.any_order or contents.is_canonical

    def _match(self, head: Entry, meaning: str) -> tuple[MatchedRows, KnownLines]:
        if (known := self.cache.lines(head.contents, meaning)) is None:
            raise NotByLines
        old = self.table.rows(head)
        with meanwhile(old.check):  # Its rows will stand in for the delivery's, so they must not be damaged.
            match = LineMatch(self.reader, self.lines, known)
            if not self.any_order and is_shuffled(match.origins[:_SAMPLED_ROWS]):
                raise NotByLines
            moves = RowMoves.of(match.origins, len(old), any_order=self.any_order)
        # A new snapshot has the delivery's own order, which `any_order` has not kept.
        has_room = not self.any_order or may_be_patched(head.contents, len(match.hashes), len(moves.fresh))
        if not (has_room and self._is_small(len(moves), head.contents)):
            raise NotByLines
        fresh, hashes = match.fresh_rows(), match.hashes
        del match  # Under `any_order`, memory is at its peak below.
        change = Change.between(MemoryBag(old.select(moves.leaving).table().combine_chunks()), fresh)
        if len(change.inserts) < len(fresh):  # A row has only been spelled in another way.
            raise NotByLines
        matched = moves.applied_to(old, change)
        if self.any_order:
            _put_in_stored_order(hashes, moves.fresh, known.hashes, matched.placement.removed)
        return matched, replace(known, hashes=hashes)

    def _is_small(self, changed: int, contents: Contents) -> bool:
        size = changed * (self.lines.end - self.lines.start) // max(contents.rows, 1)
        can_be_held = size <= _MOST_BYTES_LOADED and fits_in_memory(changed, len(contents.schema))
        return can_be_held and 2 * changed <= contents.rows


def _put_in_stored_order(delivered: Hashes, fresh: Ints, old: Hashes, removed: Ints) -> None:
    """In place, since new memory of that size takes longer to get than to fill."""
    filled = 0
    for part in spliced(old, removed, delivered[fresh], np.full(len(fresh), len(old))):
        delivered[filled : filled + len(part)] = part
        filled += len(part)
