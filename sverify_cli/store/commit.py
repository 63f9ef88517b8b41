"""The one way to a new version of a table. Several tables commit together through a stage: see `stage.py`.

    with commit(table) as change:
        proposal = ...  # from change.head
        change.stage(proposal, draft)

What is staged is written when the block ends, and nothing is if it raises.
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import without_listed_values
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.store import fs
from sverify_cli.store.data_files import layout_of, stored_layout, write_draft, write_parquet
from sverify_cli.store.entry import DataFile, Entry, current_user
from sverify_cli.store.layers import Layers
from sverify_cli.store.log import DiskLog, checksummed_json, entry_file, if_intact
from sverify_cli.store.names import now, stored_moment
from sverify_cli.store.proposal import (
    Batches,
    Footer,
    Proposal,
    Staged,
    Written,
    choose_storage,
    may_be_patched,
    written_and_hashed,
)
from sverify_cli.store.table import DiskTable, MemoryTable, Table


class Commit(ABC):
    """The next version of a table, which nobody else can write meanwhile."""

    def __init__(self, head: Entry | None) -> None:
        self.head = head
        """The current version. None if the table is new."""
        self._version: tuple[Entry, HashIndex | None, Proposal] | None = None
        self._settings: dict[str, Any] | None = None

    @abstractmethod
    def write(self, schema: pa.Schema, batches: Batches, footer: Footer, *, draft: bool = False) -> Written:
        """A `draft` is written as cheaply as can be, since it will probably not be kept. No entry may name it."""

    @abstractmethod
    def _append(self, entry: Entry, index: HashIndex | None) -> None:
        """Make an entry the current version. `index` is that of its rows, if they were all hashed anyway."""

    def restrict(self, access: Iterable[int]) -> None:  # noqa: B027
        """Make the table's rows no more readable than what they come from. Call it before any is written."""

    def write_rows(self, stream: Stream, *, is_change_likely: bool = False) -> Staged:
        """Write and hash rows that may take the place of all the table's."""
        # Compressing is wasted on a snapshot that is not kept, but slower if put off. So guess from the last commit.
        if (head := self.head) and head.operation in ("replace", "refresh") and len(head.contents.files) > 1:
            is_change_likely |= may_be_patched(head.contents, head.contents.rows, head.inserted)
        return written_and_hashed(stream, partial(self.write, draft=is_change_likely))

    def stage(self, proposal: Proposal, draft: Entry, *, swaps_table: bool) -> Entry:
        """Store a proposal's rows. `draft` says the rest of what its entry is to say."""
        head = self.head
        storage, moment = choose_storage(self.write, head.contents if head else None, proposal), now()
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
        self._version = entry, storage.index, proposal
        return entry

    def stage_settings(self, settings: dict[str, Any]) -> None:
        """Only a source in a project has standing settings."""
        self._settings = settings

    def _finish(self) -> None:
        if self._version:
            entry, index, proposal = self._version
            with proposal.around_commit(entry.contents):
                self._append(entry, index)


@contextmanager
def commit(table: Table, *held_still: Table, dry_run: bool = False) -> Iterator[Commit]:
    """The other tables are only locked. A dry run takes no lock, and writes nothing to the project."""
    with ExitStack() as held:
        if not isinstance(table, DiskTable):
            assert isinstance(table, MemoryTable)
            held.enter_context(table.lock)
            change: Commit = _MemoryCommit(table)
        elif dry_run:
            from tempfile import TemporaryDirectory

            change = DiskCommit(table, Path(held.enter_context(TemporaryDirectory(prefix="sverify-"))))
        else:
            # In one order for all, so that no two writers wait for each other.
            for name in sorted((each.name for each in (table, *held_still)), key=str.lower):
                held.enter_context(table.project.writing(name))
            change = DiskCommit(table, table.project.scratch(table.name))
        yield change
        if not dry_run:
            change._finish()


class DiskCommit(Commit):
    """For whoever holds the table's lock. The order of writes follows from four invariants:

    - An entry never names a file that a power cut could take away, so data is durable before the entry is linked.
    - A name in `log/` is a whole entry, so the entry is durable before it has that name.
    - A directory in `tables/` is a whole table, so a new one is built in scratch space and renamed into place.
    - Once the link may have happened the data is in use, so nothing here removes it. gc collects real leftovers.
    """

    def __init__(self, table: DiskTable, scratch: Path) -> None:
        super().__init__(table.log.head() if table.exists() else None)
        self._project, self._log, self._cache, self._scratch = table.project, table.log, table.cache, scratch
        self._paths = (scratch / f"{number}.parquet" for number in count())
        self._written: dict[str, Path] = {}
        """Where each file is until it is installed, by the path that an entry would give it."""
        self._access = 0o777
        if self.head:
            self.restrict([fs.permissions(table.log.path("data"))])
        else:
            table.project.require_free(table.name)

    def restrict(self, access: Iterable[int]) -> None:
        for each in access:
            self._access &= each
        fs.restrict(self._scratch, self._access)

    def write(self, schema: pa.Schema, batches: Batches, footer: Footer, *, draft: bool = False) -> Written:
        path = next(self._paths)
        file = write_draft(path, schema, batches) if draft else write_parquet(path, schema, batches, footer)
        self._written[file.path] = path
        # Any checksum was just taken from these very bytes, so there is nothing to check them against.
        return file, ParquetBag(pa.OSFile(fs.open_descriptor(path)), schema, file.rows)

    def _finish(self) -> None:
        if self.head and self._settings is not None:
            (log := self._log).prepare()
            fs.sync(log.directory / "log")  # HEAD is about to name what a crashed writer may have left unsynced.
            self._write_settings(log)
            self._project.tell_committed(f"the settings of {log.name}")
            fs.sync(log.directory)
            log.write_head(self.head, self._scratch)
        super()._finish()

    def _write_settings(self, log: DiskLog) -> None:
        fs.put(log.directory / "SETTINGS", [checksummed_json({"settings": self._settings})], self._scratch)

    def _append(self, entry: Entry, index: HashIndex | None) -> None:
        # An entry outlives gc, so it may hold no cell's value.
        layout = stored_layout(without_listed_values(layout_of(entry.contents)))
        entry = replace(entry, contents=replace(entry.contents, arrow_schema=layout))
        if entry.message is None and self._project.stage:
            entry = replace(entry, message=self._project.stage.option("message"))
        content = checksummed_json(entry.stored())
        entry = replace(entry, checksum=if_intact(content)["checksum"])
        (self._extend if self.head else self._create)(entry, content)
        self._update_cache(entry, index)

    def _create(self, entry: Entry, content: bytes) -> None:
        log = DiskLog(self._log.name, Layers(self._scratch))
        fs.make_directory(log.directory / "log")
        self.install(entry.files(), log)
        fs.put_durably(log.directory / entry_file(0), content, self._scratch)
        if self._settings:
            self._write_settings(log)
            fs.sync(log.directory)
        log.write_head(entry, self._scratch)
        fs.make_directory(self._log.directory.parent, durable=False)
        # Whoever made these directories may have been stopped before syncing them.
        fs.sync(self._project.state)
        fs.sync(self._project.root)
        fs.rename(log.directory, self._log.directory)
        self._confirm(self._log.directory.parent, entry)

    def _extend(self, entry: Entry, content: bytes) -> None:
        (log := self._log).prepare()
        self.install(entry.files(), log)
        fs.put(log.directory / entry_file(entry.sequence), [content], self._scratch, exclusive=True)
        self._confirm(log.directory / "log", entry)
        try:
            log.write_head(entry, self._scratch)
        except OSError as error:
            notice(
                f"{log.name}@v{entry.version} is committed, but HEAD lags ({error.strerror}). The next write mends it."
            )

    def install(self, files: Iterable[DataFile], log: DiskLog) -> None:
        """Move those of these files that were written here to their place, durably."""
        if new_files := sorted({file.path for file in files} & self._written.keys()):
            fs.make_directory(directory := log.directory / "data")
            fs.restrict(directory, self._access)
            for name in new_files:
                fs.restrict(written := self._written.pop(name), self._access)
                fs.sync(written)
                fs.rename(written, log.directory / name)
            fs.sync(directory)

    def _confirm(self, directory: Path, entry: Entry) -> None:
        self._project.tell_committed(version := f"{self._log.name}@v{entry.version}")
        fs.confirm(directory, version, f"log {self._log.name}")

    def _update_cache(self, entry: Entry, index: HashIndex | None) -> None:
        before, contents = (self.head or entry).contents, entry.contents
        if index is not None or not set(before.patches) <= set(contents.patches):
            self._cache.keep_only_indexes([file] for file in (*before.files, *contents.files))
        if index is not None:
            self._cache.store_index(contents.files, index)
        with suppress(OSError):  # A row that can be guessed can be found by its hash.
            fs.restrict(self._cache.directory, self._access)


class _MemoryCommit(Commit):
    def __init__(self, table: MemoryTable) -> None:
        super().__init__(table.log.head() if table.log.entries else None)
        self._table = table
        self._written: dict[str, Bag] = {}

    def write(self, schema: pa.Schema, batches: Batches, footer: Footer, *, draft: bool = False) -> Written:
        name, bag = uuid.uuid4().hex, MemoryBag(pa.Table.from_batches(batches, schema))
        self._written[name], bag.footer = bag, footer or {}
        return DataFile(name, size=0, sha256="", rows=len(bag)), bag

    def _append(self, entry: Entry, index: HashIndex | None) -> None:
        named = {file.path for file in (*entry.contents.files, entry.change) if file}
        self._table.bags |= {name: bag for name, bag in self._written.items() if name in named}
        self._table.log.entries.append(entry)
