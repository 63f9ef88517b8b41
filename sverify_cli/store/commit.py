"""The one way to a new version.

    with commit(table) as changes:
        proposal = ...  # from changes.head(name)
        changes.stage(name, proposal, draft)

What is staged is written when the block ends, and nothing is if it raises.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from sverify_cli.rows.stream import Stream
from sverify_cli.store.entry import Entry
from sverify_cli.store.moments import now, stored_moment
from sverify_cli.store.proposal import Proposal, Staged, written_and_hashed
from sverify_cli.store.storage import Storage, choose_storage, may_be_patched
from sverify_cli.store.table import Table
from sverify_cli.store.writer import TableWriter


class Commit:
    """The next versions of some tables, which nobody else can write meanwhile."""

    def __init__(self, writers: Mapping[str, TableWriter]) -> None:
        self._writers = writers
        self._versions: dict[str, tuple[Entry, Storage, Proposal]] = {}
        self._settings: dict[str, dict[str, Any]] = {}

    def head(self, name: str) -> Entry | None:
        """A table's current version. None if it is new."""
        return self._writers[name].head

    def restrict(self, name: str, access: Iterable[int]) -> None:
        """Make a table's rows no more readable than what they come from. Call it before any is written."""
        for each in access:
            self._writers[name].restrict(each)

    def write_rows(self, name: str, stream: Stream, *, is_change_likely: bool = False) -> Staged:
        """Write and hash rows that may take the place of all the table's."""
        # Compressing is wasted on a snapshot that is not kept, but slower if put off. So guess from the last commit.
        writer = self._writers[name]
        if (head := writer.head) and head.operation in ("replace", "refresh") and len(head.contents.files) > 1:
            is_change_likely |= may_be_patched(head.contents, head.contents.rows, head.inserted)
        return written_and_hashed(stream, writer.write_draft if is_change_likely else writer.write)

    def write_attachment(self, name: str, stream: Stream) -> Staged:
        """Write rows that an entry names beside its own, as a view's does those in quarantine."""
        return written_and_hashed(stream, self._writers[name].write)

    def stage(self, name: str, proposal: Proposal, draft: Entry, *, swaps_table: bool) -> Entry:
        """Store a proposal's rows. `draft` says the rest of what its entry is to say."""
        head = self.head(name)
        storage, moment = choose_storage(self._writers[name], head.contents if head else None, proposal), now()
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
            # As-of times never go backwards, even if the clock does or an earlier one lies ahead.
            as_of=draft.as_of or (stored_moment(head.moment) if head and head.moment > moment else None),
        )
        self._versions[name] = entry, storage, proposal
        return entry

    def stage_settings(self, name: str, settings: dict[str, Any]) -> None:
        self._settings[name] = settings

    def _finish(self) -> None:
        for name, settings in self._settings.items():
            self._writers[name].keep_settings(settings)
        for name, (entry, storage, proposal) in self._versions.items():
            with proposal.around_commit(entry.contents):
                self._writers[name].append(entry, storage.index)


@contextmanager
def commit(*tables: Table, dry_run: bool = False) -> Iterator[Commit]:
    """A dry run takes no lock, and writes nothing to the project."""
    with ExitStack() as locks:
        # In one order for all, so that no two writers wait for each other.
        in_order = sorted(tables, key=lambda table: table.name.lower())
        staged = Commit({table.name: locks.enter_context(table.writer(dry_run=dry_run)) for table in in_order})
        yield staged
        if not dry_run:
            staged._finish()
