"""What a commit writes: a snapshot, or a change and perhaps a compaction. Subclasses say where."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Damaged
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag, PatchedBag
from sverify_cli.rows.change import Change, fits_in_memory
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, relaxed
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import named_types
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.layouts import layout_of, stored_layout
from sverify_cli.store.moments import now, stored_moment

# Every read opens each pending file and hashes its rows, so both are bounded.
MOST_PENDING_FILES = 8
PENDING_ROWS_FLOOR = 2000
PENDING_SHARE = 1 / 32
_KEPT_CHANGE_SHARE = 1 / 8


@dataclass(frozen=True)
class Staged:
    """Rows that are written but belong to no version yet."""

    contents: Contents
    rows: Bag
    change: DataFile | None = None


class Transaction(ABC):
    def __init__(self, head: Entry | None) -> None:
        self.head = head
        """The current version, which cannot move until the transaction ends. None if the table is new."""

    @abstractmethod
    def _write(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> tuple[DataFile, Bag]: ...

    @abstractmethod
    def _append(self, entry: Entry) -> Entry: ...

    def stage_snapshot(self, stream: Stream) -> Staged:
        """Write and hash the rows in one pass."""
        layout, hashes = stream.layout, bytearray()

        def hashed_batches() -> Iterator[pa.RecordBatch]:
            nonlocal layout
            for batch, batch_hashes in stream.hashed():
                hashes.extend(batch_hashes.data)
                layout = relaxed(layout, batch)
                yield from bounded([batch])

        file, rows = self._write(stream.schema, hashed_batches())
        pa.default_memory_pool().release_unused()  # Sorting is the peak of memory.
        rows.index = HashIndex.of(np.frombuffer(hashes, HASH))
        columns = [{"name": name, "type": kind} for name, kind in named_types(rows.schema).items()]
        return Staged(Contents(rows.digest, len(rows), columns, stored_layout(layout), file), rows)

    def stage_change(self, before: Contents, change: Change, after: Bag) -> Staged:
        """Write a net change. `after` is the rows of `before` with it applied."""
        if not change:
            return Staged(before, after)
        layout = layout_of(before)
        for batch in change.inserts.batches():
            layout = relaxed(layout, batch)
        file = self._write_change(change)
        net = Change(after.deletes, after.inserts) if isinstance(after, PatchedBag) else Change.none(after.schema)
        allowance = max(PENDING_ROWS_FLOOR, before.snapshot.rows * PENDING_SHARE)
        if len(net) > allowance:
            compacted = self.stage_snapshot(Stream(layout, after.batches()))
            if compacted.contents.digest != after.digest:
                raise AssertionError("compaction changed the digest")
            return replace(compacted, change=file)

        pending = (*before.pending, file)
        if len(pending) > MOST_PENDING_FILES or sum(each.rows for each in pending) > 2 * allowance:
            pending = (self._write_change(net),) if net else ()
        contents = replace(before, digest=after.digest, rows=len(after), arrow_schema=stored_layout(layout))
        return Staged(replace(contents, pending=pending), after, file)

    def stage_replacement(self, stream: Stream) -> Staged:
        """Rows that may take the place of all the table's. Only what `settle` makes of them can be committed."""
        return self.stage_snapshot(stream)

    def settle(self, snapshot: Staged, before: Bag, change: Change, *, any_order: bool = False) -> Staged:
        """Keep a small change beside the snapshot that it led to, so that its readers need not compare two tables."""
        is_same_schema = self.head is not None and self.head.contents.schema == snapshot.contents.schema
        is_small = len(change) <= max(PENDING_ROWS_FLOOR, len(snapshot.rows) * _KEPT_CHANGE_SHARE)
        if not (change and is_same_schema and is_small and fits_in_memory(len(change), snapshot.rows.schema)):
            return snapshot
        try:
            return replace(snapshot, change=self._write_change(change))
        except Damaged as error:
            notice(f"the previous version is damaged, but the new one does not need it: {error}")
            return snapshot

    def _write_change(self, change: Change) -> DataFile:
        file, _ = self._write(change.inserts.schema, chain(change.deletes.batches(), change.inserts.batches()))
        return replace(file, deletes=len(change.deletes))

    def commit(self, draft: Entry, *, swaps_table: bool) -> Entry:
        """Make `draft` the next version."""
        head = self.head
        sequence = head.sequence + 1 if head else 0
        entry = replace(
            draft,
            table_id=head.table_id if head else str(uuid.uuid4()),
            sequence=sequence,
            previous=head.checksum if head else None,
            replaced_at=head.replaced_at if head and not swaps_table else sequence,
            time=stored_moment(moment := now()),
            # As-of times never go backwards, even if the clock does or an earlier one lies ahead.
            as_of=draft.as_of or (stored_moment(head.moment) if head and head.moment > moment else None),
        )
        return self._append(entry)
