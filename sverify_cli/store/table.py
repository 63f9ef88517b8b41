"""A versioned table: its log, and the rows and changes that the entries describe."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from itertools import islice
from typing import TYPE_CHECKING

import pyarrow as pa

from sverify_cli.errors import Collected, UsageError
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change, fits_in_memory
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.patched_bag import Patch, PatchedBag
from sverify_cli.store.caches import LineCache
from sverify_cli.store.data_files import parse_placement
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.layouts import schema_of
from sverify_cli.store.log import Log
from sverify_cli.store.names import Wanted
from sverify_cli.store.upgrade import with_pending

if TYPE_CHECKING:
    from sverify_cli.store.writer import TableWriter

# Beyond this many commits, comparing the two versions is quicker than opening every change between them.
_MOST_CHANGES_ADDED = 100


class Table(ABC):
    log: Log
    line_cache: LineCache | None = None

    @property
    def name(self) -> str:
        return self.log.name

    @abstractmethod
    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> Bag:
        """The rows of one of an entry's files."""

    @abstractmethod
    def writer(self, *, dry_run: bool) -> AbstractContextManager["TableWriter"]:
        """Exclusive access, for one commit."""

    def read(self, version: Wanted | None) -> tuple[Entry, Bag]:
        """A version with its files open, or the current one for None."""
        while True:
            entry = self.log.at(version)
            try:
                return entry, self.rows(entry)
            except Collected:
                # A write and a gc overtook us, so there is a newer current version.
                if version is not None or self.log.head() == entry:
                    raise

    def rows(self, entry: Entry) -> Bag:
        self.log.require_kept(entry)
        schema = schema_of(entry.contents)
        snapshot = self.open(entry.contents.snapshot, schema, entry)
        if files := entry.contents.patches:
            patches = [_patch(self.open(file, schema, entry)) for file in files]
            return PatchedBag(snapshot, patches, entry.contents.rows, lambda: self._known_index(entry.contents))
        pending = [self.open_change(file, schema, entry) for file in entry.contents.pending]
        return with_pending(snapshot, pending) if pending else snapshot

    def _known_index(self, contents: Contents) -> HashIndex | None:
        """The index of a version with patches, if it need not be put together from theirs."""
        return None

    def neighbour(self, name: str) -> "Table":
        """Another table of the same project."""
        raise UsageError(f"{self.name} is in no project, so it cannot refer to {name}. Use a stored source.")

    def open_change(self, file: DataFile, schema: pa.Schema, entry: Entry) -> Change:
        table = self.open(file, schema, entry).table()
        return Change(MemoryBag(table.slice(0, file.deletes)), MemoryBag(table.slice(file.deletes)))

    def change(self, old: Entry, new: Entry) -> Change:
        """The net change from one version to the same or a later one."""
        commits = new.sequence - old.sequence
        schema = schema_of(new.contents)
        if not commits:
            return Change.none(schema)
        entries = list(islice(self.log.newest_first(new), commits))[::-1] if commits <= _MOST_CHANGES_ADDED else []
        files = [entry.change for entry in entries if entry.change]
        if (
            not entries
            or old.version < self.log.kept().start_of(new.version)
            or not all(map(_tells_its_change, entries))
            or not fits_in_memory(sum(file.rows for file in files), len(schema))
        ):
            return Change.between(self.rows(old), self.rows(new))
        self.log.require_kept(old)
        changes = [self.open_change(file, schema, old) for file in files] or [Change.none(schema)]
        return changes[0] if len(changes) == 1 else Change.sum(changes)  # A commit's own change is net already.


def _patch(file: Bag) -> Patch:
    return Patch(file, lambda: parse_placement(file.footer))


def _tells_its_change(entry: Entry) -> bool:
    return entry.change is not None or not (entry.inserted or entry.deleted or entry.schema_change)
