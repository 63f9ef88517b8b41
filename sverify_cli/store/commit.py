"""The one way to a new version of a table. Several tables commit together through a stage: see `transaction.py`.

    with commit(table) as change:
        proposal = ...  # from change.head
        change.stage(proposal, draft)

What is staged is written when the block ends, and nothing is if it raises.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from sverify_cli.rows.stream import Stream
from sverify_cli.store.entry import Entry, current_user
from sverify_cli.store.names import now, stored_moment
from sverify_cli.store.proposal import Proposal, Staged, written_and_hashed
from sverify_cli.store.storage import Storage, choose_storage, may_be_patched
from sverify_cli.store.table import Table
from sverify_cli.store.writer import TableWriter


class Commit:
    """The next version of a table, which nobody else can write meanwhile."""

    def __init__(self, writer: TableWriter) -> None:
        self._writer = writer
        self.head = writer.head
        """The current version. None if the table is new."""
        self._version: tuple[Entry, Storage, Proposal] | None = None
        self._settings: dict[str, Any] | None = None

    def restrict(self, access: Iterable[int]) -> None:
        """Make the table's rows no more readable than what they come from. Call it before any is written."""
        for each in access:
            self._writer.restrict(each)

    def write_rows(self, stream: Stream, *, is_change_likely: bool = False) -> Staged:
        """Write and hash rows that may take the place of all the table's."""
        # Compressing is wasted on a snapshot that is not kept, but slower if put off. So guess from the last commit.
        writer = self._writer
        if (head := writer.head) and head.operation in ("replace", "refresh") and len(head.contents.files) > 1:
            is_change_likely |= may_be_patched(head.contents, head.contents.rows, head.inserted)
        return written_and_hashed(stream, writer.write_draft if is_change_likely else writer.write)

    def write_attachment(self, stream: Stream) -> Staged:
        """Write rows that an entry names beside its own, as a view's does those in quarantine."""
        return written_and_hashed(stream, self._writer.write)

    def stage(self, proposal: Proposal, draft: Entry, *, swaps_table: bool) -> Entry:
        """Store a proposal's rows. `draft` says the rest of what its entry is to say."""
        head = self.head
        storage, moment = choose_storage(self._writer, head.contents if head else None, proposal), now()
        sequence = head.sequence + 1 if head else 0
        entry = replace(
            draft,
            contents=storage.contents,
            change=storage.change,
            table_id=head.table_id if head else str(uuid.uuid4()),
            sequence=sequence,
            previous=head.checksum if head else None,
            replaced_at=head.replaced_at if head and not swaps_table else sequence,
            time=stored_moment(moment),
            user=current_user(),
            # As-of times never go backwards, even if the clock does or an earlier one lies ahead.
            as_of=draft.as_of or (stored_moment(head.moment) if head and head.moment > moment else None),
        )
        self._version = entry, storage, proposal
        return entry

    def stage_settings(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def _finish(self) -> None:
        if self._settings is not None:
            self._writer.keep_settings(self._settings)
        if self._version:
            entry, storage, proposal = self._version
            with proposal.around_commit(entry.contents):
                self._writer.append(entry, storage.index)


@contextmanager
def commit(table: Table, *held_still: Table, dry_run: bool = False) -> Iterator[Commit]:
    """The other tables are only locked. A dry run takes no lock, and writes nothing to the project."""
    with ExitStack() as locks:
        # In one order for all, so that no two writers wait for each other.
        in_order = sorted([table, *held_still], key=lambda each: each.name.lower())
        writers = {each.name: locks.enter_context(each.writer(dry_run=dry_run)) for each in in_order}
        staged = Commit(writers[table.name])
        yield staged
        if not dry_run:
            staged._finish()
