"""What a commit writes: its change, and a snapshot when the policy asks for one. Subclasses say where."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from sverify_cli.errors import Damaged
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.layout import relaxed
from sverify_cli.rows.ordering import is_canonical, placement_between
from sverify_cli.rows.patched_bag import Patch, PatchedBag
from sverify_cli.rows.placement import Placement, combined
from sverify_cli.rows.stream import Stream
from sverify_cli.store import policy
from sverify_cli.store.entry import DRAFT, Contents, DataFile, Entry
from sverify_cli.store.layouts import layout_of, stored_layout
from sverify_cli.store.moments import now, stored_moment
from sverify_cli.store.placements import stored_placement
from sverify_cli.store.staging import Staged, written_and_hashed


class Transaction(ABC):
    def __init__(self, head: Entry | None) -> None:
        self.head = head
        """The current version, which cannot move until the transaction ends. None if the table is new."""
        self._whole_rows: dict[tuple[DataFile, ...], Bag] = {}
        """Rows that were all hashed here, by the files that hold them. Their index is worth keeping."""

    @abstractmethod
    def _write(
        self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], footer: Mapping[bytes, bytes] | None = None
    ) -> tuple[DataFile, Bag]: ...

    def _write_draft(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> tuple[DataFile, Bag]:
        return self._write(schema, batches)

    @abstractmethod
    def _append(self, entry: Entry) -> Entry: ...

    @abstractmethod
    def keep_settings(self, settings: dict[str, Any]) -> None:
        """Replace the standing settings: at once, or for a new table with its first commit."""

    def stage_snapshot(self, stream: Stream) -> Staged:
        return self._noted(written_and_hashed(stream, self._write))

    def _noted(self, staged: Staged) -> Staged:
        self._whole_rows[staged.contents.files] = staged.rows
        return staged

    def stage_change(self, before: Contents, change: Change, after: Bag) -> Staged:
        """Write a net change. `after` is `change.applied_to` the rows of `before`."""
        if not change:
            return Staged(before, after)
        layout, canonical = layout_of(before), before.is_canonical
        for batch in change.inserts.batches():
            layout, canonical = relaxed(layout, batch), canonical and is_canonical(batch)
        if policy.may_be_pending(before, len(change)) or policy.may_be_patched(before, len(after), len(change.inserts)):
            contents = replace(before, digest=after.digest, rows=len(after), arrow_schema=stored_layout(layout))
            return self._appended(replace(contents, is_canonical=canonical), change, after)
        compacted = self.stage_snapshot(Stream(layout, after.batches()))
        if compacted.contents.digest != after.digest:
            raise AssertionError("compaction changed the digest")
        return replace(compacted, change=self._write_change(change))

    def stage_replacement(self, stream: Stream, *, is_change_likely: bool = False) -> Staged:
        """Rows that may take the place of all the table's. Only what `settle` makes of them can be committed."""
        # Compressing is wasted on a snapshot that is not kept, but slower if put off. So guess from the last commit.
        head = self.head
        is_change_likely |= (
            head is not None
            and head.operation in ("replace", "refresh")
            and len(head.contents.files) > 1
            and policy.may_be_patched(head.contents, head.contents.rows, head.inserted)
        )
        return written_and_hashed(stream, self._write_draft if is_change_likely else self._write)

    def settle(self, whole: Staged, before: Bag, change: Change, *, any_order: bool = False) -> Staged:
        """Store a replacement as its change to the current rows, `before`, or else whole."""
        file = None
        if self.head is not None and self.head.contents.schema == whole.contents.schema:
            try:
                if staged := self._as_change(self.head.contents, whole, before, change, any_order):
                    return staged
                if policy.is_worth_keeping(len(change), whole.contents):
                    file = self._write_change(change)
            except Damaged as error:
                notice(f"the previous version is damaged, but the new one does not need it: {error}")
        if whole.contents.snapshot.path == DRAFT:
            snapshot, rows = self._write(whole.rows.schema, whole.rows.batches())
            rows.index = whole.rows.index
            whole = Staged(replace(whole.contents, snapshot=snapshot), rows)
        return self._noted(replace(whole, change=file))

    def _as_change(self, old: Contents, whole: Staged, before: Bag, change: Change, any_order: bool) -> Staged | None:
        rows = whole.rows
        contents = replace(whole.contents, snapshot=old.snapshot, pending=old.pending, patches=old.patches)
        if change and not policy.may_be_patched(old, len(rows), len(change.inserts)):
            return None
        are_canonical = old.is_canonical and contents.is_canonical
        found = whole.recognised
        if any_order:
            before.check()
            contents = replace(contents, is_canonical=are_canonical)
            after = rows if found else change.applied_to(before)
            return self._appended(contents, change, after) if change else Staged(contents, before)
        placement = found.placement if found else placement_between(before, rows, are_canonical=are_canonical)
        if placement is None or (placement and not policy.may_be_patched(old, len(rows), len(placement.inserted))):
            return None
        before.check()  # The new version will rest on these files.
        if not placement:
            # A pending insert cancels a pending delete, and so can bring back a form that only the snapshot has.
            return Staged(replace(contents, is_canonical=are_canonical) if old.pending else contents, rows)
        if found:
            return self._patched(contents, change, rows)
        placed = Change(before.select(placement.removed), rows.select(placement.inserted))
        after = PatchedBag.of(before, Patch(placed.inserts, lambda: placement), len(rows))
        staged = self._patched(contents, placed if len(placed) == len(change) else change, after)
        return self._noted(replace(staged, rows=rows))

    def _appended(self, contents: Contents, change: Change, after: Bag) -> Staged:
        """`contents` describes the new version, but names the files of the one before."""
        if not policy.may_be_pending(contents, len(change)):
            return self._patched(contents, change, after)
        file = self._write_change(change)
        return Staged(replace(contents, pending=(*contents.pending, file)), after, file)

    def _patched(self, contents: Contents, change: Change, after: Bag) -> Staged:
        """Add the last patch of `after`. The change's file is that patch too, unless rows moved or patches fold."""
        assert isinstance(after, PatchedBag)
        placements, kept = [patch.placement for patch in after.patches], len(contents.patches)
        if kept >= policy.most_patches(len(after)):
            kept = policy.patches_left_unfolded(list(map(len, placements)), len(after))
        placement, _ = combined(placements[kept:])
        if kept == len(placements) - 1 and len(placement) == len(change):
            patch = self._write_change(change, placement)
            file: DataFile | None = patch
        else:
            patch, _ = self._write(after.schema, after.batches_at(placement.inserted), stored_placement(placement))
            file = self._write_change(change) if change else None
        return Staged(replace(contents, pending=(), patches=(*contents.patches[:kept], patch)), after, file)

    def _write_change(self, change: Change, placement: Placement | None = None) -> DataFile:
        batches = chain(change.deletes.batches(), change.inserts.batches())
        file, _ = self._write(change.inserts.schema, batches, stored_placement(placement) if placement else None)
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
