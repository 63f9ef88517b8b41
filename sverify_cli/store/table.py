"""A versioned table, in a project or in memory: its log, and the rows and changes that the entries describe."""

import threading
from abc import ABC, abstractmethod
from itertools import islice
from weakref import WeakValueDictionary

import pyarrow as pa

from sverify_cli.errors import Collected, Damaged, UsageError
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change, Patch, PatchedBag, fits_in_memory
from sverify_cli.store import fs
from sverify_cli.store.caches import Cache
from sverify_cli.store.data_files import StoredBag, parse_placement, schema_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.log import DiskLog, Log
from sverify_cli.store.names import VersionSpec, require_name
from sverify_cli.store.upgrade import with_pending

# Beyond this many commits, comparing the two versions is quicker than opening every change between them.
_MOST_CHANGES_ADDED = 100


class Table(ABC):
    log: Log
    cache: Cache | None = None
    _indexes: Cache | None = None

    @property
    def name(self) -> str:
        return self.log.name

    @abstractmethod
    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> Bag:
        """The rows of one of an entry's files."""

    def read(self, version: VersionSpec | None) -> tuple[Entry, Bag]:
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
        schema = schema_of(contents := entry.contents)
        snapshot = self.open(contents.snapshot, schema, entry)
        if contents.patches:
            patches = [_patch(self.open(file, schema, entry)) for file in contents.patches]
            cache = self._indexes
            return PatchedBag(snapshot, patches, contents.rows, lambda: cache.index(contents.files) if cache else None)
        pending = [self.open_change(file, schema, entry) for file in contents.pending]
        return with_pending(snapshot, pending) if pending else snapshot

    def neighbour(self, name: str) -> "Table":
        """Another table of the same project."""
        raise UsageError(f"{self.name} is in no project, so it cannot refer to {name}.", hint="Use a stored source.")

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


class DiskTable(Table):
    """The table of this name, which need not exist yet."""

    log: DiskLog
    cache: Cache

    def __init__(self, project: ProjectDirectory, name: str, *, use_indexes: bool = True) -> None:
        self.project = project
        self.log = project.unchecked_log(require_name(name))
        self.cache = Cache(project.layers.cache(name))
        self._indexes = self.cache if use_indexes else None
        # Versions that share a snapshot share its checksum work and its index.
        self._open_files: WeakValueDictionary[str, StoredBag] = WeakValueDictionary()

    def neighbour(self, name: str) -> "DiskTable":
        spelled = {each.lower(): each for each in self.project.names()}.get(name.lower(), name)
        return DiskTable(self.project, self.project.log(spelled).name)

    def exists(self) -> bool:
        return self.name in self.project.names()

    @property
    def access(self) -> int:
        """The permissions of its data, as a directory's."""
        return fs.access_to(self.log.path("data"))

    def rows(self, entry: Entry) -> Bag:
        try:
            return super().rows(entry)
        except Collected:
            if (current := self.log.read(entry.sequence, entry)).contents == entry.contents:
                raise
            return self.rows(current)

    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> StoredBag:
        bag = self._open_files.get(file.sha256)
        if bag is None:
            is_indexed = file in (entry.contents.snapshot, *entry.contents.patches)
            cache = self._indexes if is_indexed else None
            try:
                bag = StoredBag(path := self.log.path(file.path), file, schema, cache)
            except Damaged:
                if self.log.path(file.path) != path:  # A transaction that has committed was just filing it away.
                    return self.open(file, schema, entry)
                # A drop or a gc may have run since the entry was read.
                self.log.require_same_table(entry)
                if self.log.load(entry.sequence).contents != entry.contents:
                    raise Collected(f"gc has moved the rows of v{entry.version}.", hint="Run this again.") from None
                self.log.require_kept(entry)  # Last, since a collected entry names its first files again.
                raise
            bag.reads_ahead = file not in entry.contents.patches
            self._open_files[file.sha256] = bag
        return bag


class _MemoryLog(Log):
    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []

    def head(self) -> Entry:
        return self.entries[-1]

    def read(self, sequence: int, head: Entry) -> Entry:
        return self.entries[sequence]


class MemoryTable(Table):
    log: _MemoryLog

    def __init__(self, name: str) -> None:
        self.log = _MemoryLog(name)
        self.bags: dict[str, Bag] = {}
        self.lock = threading.Lock()

    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> Bag:
        return self.bags[file.path]
