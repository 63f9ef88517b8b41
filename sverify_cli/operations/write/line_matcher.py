"""Line matching for `replace`: tonight's file is mostly last night's, so only its new lines need be parsed.

The line cache has a hash for each stored row, of the line that it was read from. Using it never changes an outcome:
at an error, a notice or a cell that needs another type, the whole file is read as if there were no cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Damaged
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_scan import KnownLines, LineMatch, NotByLines, hash_lines, worth_matching
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import for_each, meanwhile
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.buffers import GONE, Ints
from sverify_cli.rows.change import Change, Patch, PatchedBag, fits_in_memory
from sverify_cli.rows.hashes import Hashes
from sverify_cli.rows.index import CHUNK, spliced
from sverify_cli.rows.placement import Placement, ascending_part, is_shuffled
from sverify_cli.rows.types import named_types, plain_schema
from sverify_cli.store.caches import Cache
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.proposal import Proposal, described, may_be_patched
from sverify_cli.store.table import Table

_MOST_BYTES_LOADED = 128 << 20
_SAMPLED_ROWS = 100_000


@dataclass
class LineMatcher:
    """For one delivery to a table whose current version is `head`. A first load only leaves its lines."""

    table: Table
    cache: Cache
    head: Entry | None
    reader: TypedRows
    lines: Lines
    any_order: bool
    known: KnownLines | None = None
    """The delivery's lines, once they are hashed."""

    @classmethod
    def of(cls, table: Table, head: Entry | None, rows: TypedRows | Stream, *, any_order: bool) -> Self | None:
        """None for anything but a large text file."""
        if table.cache is None or not isinstance(rows, TypedRows):
            return None
        lines = worth_matching(rows)
        return cls(table, table.cache, head, rows, lines, any_order) if lines else None

    def propose(self) -> Proposal | None:
        """None if the whole file must be read."""
        if (head := self.head) is None or (meaning := self.reader.meaning) is None:
            return None
        columns = named_types(plain_schema(self.reader.layout))
        if list(head.contents.types.items()) != list(columns.items()) or not self._can_stand_in(head.contents):
            return None
        with self.reader.findings.on_trial(), suppress(NotByLines, Damaged):
            return self._matched(head, meaning)
        return None

    def _can_stand_in(self, contents: Contents) -> bool:
        """Whether the stored rows can stand in for their lines. A stored -0.0 may have been delivered as 0.0."""
        return self.any_order or contents.is_canonical

    def _matched(self, head: Entry, meaning: str) -> Proposal:
        if (cached := self.cache.lines(head.contents, meaning)) is None:
            raise NotByLines
        old, known, secret = self.table.rows(head), KnownLines(*cached), cached[0]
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
        del match
        change = Change.between(MemoryBag(old.select(moves.leaving).table().combine_chunks()), fresh)
        if len(change.inserts) < len(fresh):  # A row has only been spelled in another way.
            raise NotByLines
        pa.default_memory_pool().release_unused()  # Memory is at its peak once the index is read.
        if self.any_order:  # The rows are stored as an `apply` of the change would leave them.
            removed, last = old.positions_of(change.deletes), np.arange(len(hashes) - len(fresh), len(hashes))
            _put_in_stored_order(hashes, moves.fresh, known.hashes, removed)
            moves = replace(moves, leaving=removed, fresh=last)
        del cached, known  # The digest takes as much memory again.
        rows = moves.applied_to(old, fresh)
        contents = described(rows, fresh, self.reader.layout, is_canonical=head.contents.is_canonical)
        self.known = KnownLines(secret, hashes)
        return Proposal(contents, rows, old, change, "patched")

    @contextmanager
    def leaving_lines(self, delivered: Bag, changed: int, stored: Contents) -> Iterator[None]:
        """Around the commit, which mostly waits for the disk. No failure here is an error."""
        was_matched = self.known is not None
        if (meaning := self.reader.meaning) is None or not self._will_pay(changed, stored):
            yield
            return
        with meanwhile(partial(self._hash_lines, stored.rows)):
            yield
        if (known := self.known) is None:
            return
        with suppress(Damaged, OSError, MemoryError):
            entry = self.table.log.head()
            if self.head and self.any_order and not was_matched:
                # Both indexes list the same rows in the same order, that of their hashes.
                order = np.empty_like(delivered.index.positions)
                order[self.table.rows(entry).index.positions] = delivered.index.positions
                known = replace(known, hashes=known.hashes[order])
            self.cache.store_lines(entry.contents, meaning, known.secret, known.hashes)

    def _hash_lines(self, rows: int) -> None:
        with suppress(NotByLines, OSError, MemoryError):
            self.known = self.known or hash_lines(self.lines, rows)

    def _will_pay(self, changed: int, stored: Contents) -> bool:
        """After a large change or a shuffle, the next delivery will probably be one too."""
        if not (self.reader.findings.is_silent and self._can_stand_in(stored)):
            return False
        if (head := self.head) is None:
            return True
        is_in_order = self.any_order or self.known is not None or stored.snapshot == head.contents.snapshot
        return is_in_order and self._is_small(changed, stored)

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


@dataclass(frozen=True)
class RowMoves:
    """Which rows leave, enter and move. No row need be read to know it."""

    leaving: Ints
    """Ascending positions among the old rows."""
    fresh: Ints
    """Ascending positions in the delivery."""
    moved_from: Ints
    """Ascending positions among the old rows, of those that are repeated out of order."""
    moved_to: Ints
    """Where each of those is in the delivery."""

    @classmethod
    def of(cls, origins: Ints, old_count: int, *, any_order: bool) -> Self:
        """`origins` has for each delivered row the position of the old one that it repeats, or GONE."""
        is_leaving = np.ones(old_count + 1, np.bool_)  # The spare one at the end is what GONE indexes.
        for_each(lambda start: is_leaving.put(origins[start : start + CHUNK], False), range(0, len(origins), CHUNK))
        leaving, fresh = np.flatnonzero(is_leaving[:-1]), np.flatnonzero(origins == GONE)
        was = origins[:0] if any_order else origins[origins != GONE]
        moved = np.flatnonzero(~ascending_part(was))
        moved = moved[np.argsort(was[moved])]
        return cls(leaving, fresh, was[moved].astype(np.int64), Placement(leaving, fresh).of_stayers(moved))

    def __len__(self) -> int:
        return len(self.leaving) + len(self.fresh) + len(self.moved_from)

    def applied_to(self, old: Bag, entering: Bag) -> Bag:
        """The delivery's rows in its order, made of the old ones and the fresh ones."""
        places = np.concatenate([self.fresh, self.moved_to])
        if len(self.moved_to):
            both = pa.concat_tables([entering.table(), old.select(self.moved_from).table()])
            entering = MemoryBag(both.take(np.argsort(places)))
        placement = Placement(np.sort(np.concatenate([self.leaving, self.moved_from])), np.sort(places))
        count = len(old) - len(self.leaving) + len(self.fresh)
        return PatchedBag.of(old, Patch(entering, lambda: placement), count) if placement else old
