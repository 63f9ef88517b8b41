"""A versioned table, in a project or in memory: its log, and the rows and changes that the entries describe."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

import pyarrow as pa

from sverify_cli.errors import Collected, Damaged, UsageError
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change, fits_in_memory
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.patched_bag import Patch, PatchedBag
from sverify_cli.store import fs
from sverify_cli.store.caches import HashCache, LineCache, as_one_file
from sverify_cli.store.data_files import StoredBag, parse_placement, schema_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.log import DiskLog, Log
from sverify_cli.store.names import VersionSpec, require_name
from sverify_cli.store.upgrade import with_pending
from sverify_cli.store.writer import Batches, DiskWriter, Footer, TableWriter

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
    def writer(self, *, dry_run: bool) -> AbstractContextManager[TableWriter]:
        """Exclusive access, for one commit."""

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


class _Rewritten(Collected):
    def __init__(self, entry: Entry) -> None:
        super().__init__(f"gc has moved the rows of v{entry.version} to other files.", hint="Run this again.")
        self.entry = entry


class DiskTable(Table):
    """The table of this name, which need not exist yet."""

    log: DiskLog

    def __init__(self, project: ProjectDirectory, name: str, *, use_cache: bool = True) -> None:
        self.project = project
        self.log = project.unchecked_log(require_name(name))
        self.cache = HashCache(project.cache(name))
        self.line_cache = LineCache(project.cache(name))
        self._use_cache = use_cache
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
        except _Rewritten as moved:
            return self.rows(moved.entry)

    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> StoredBag:
        bag = self._open_files.get(file.sha256)
        if bag is None:
            is_indexed = file in (entry.contents.snapshot, *entry.contents.patches)
            cache = self.cache if self._use_cache and is_indexed else None
            try:
                bag = StoredBag(path := self.log.path(file.path), file, schema, cache)
            except Damaged:
                if self.log.path(file.path) != path:  # A transaction that has committed was just filing it away.
                    return self.open(file, schema, entry)
                # A drop or a gc may have run since the entry was read.
                self.log.require_same_table(entry)
                self.log.require_kept(entry)
                if (current := self.log.load(entry.sequence)).contents != entry.contents:
                    raise _Rewritten(current) from None
                raise
            bag.reads_ahead = file not in entry.contents.patches
            self._open_files[file.sha256] = bag
        return bag

    def _known_index(self, contents: Contents) -> HashIndex | None:
        return self.cache.load(as_one_file(contents)) if self._use_cache else None

    @contextmanager
    def writer(self, *, dry_run: bool) -> Iterator[TableWriter]:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="sverify-") if dry_run else self.project.writing(self.name) as scratch:
            yield DiskWriter(self.project, self.log, self.cache, Path(scratch))


class _MemoryFile(MemoryBag):
    def __init__(self, table: pa.Table, footer: Footer) -> None:
        super().__init__(table)
        self._footer = footer

    @property
    def footer(self) -> Footer:
        return self._footer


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
        self._lock = threading.Lock()

    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> Bag:
        return self.bags[file.path]

    @contextmanager
    def writer(self, *, dry_run: bool) -> Iterator[TableWriter]:
        with self._lock:
            yield _MemoryWriter(self)


class _MemoryWriter(TableWriter):
    def __init__(self, table: MemoryTable) -> None:
        self.head = table.log.head() if table.log.entries else None
        self._table = table
        self._written: dict[str, Bag] = {}

    def write(self, schema: pa.Schema, batches: Batches, footer: Footer | None = None) -> tuple[DataFile, Bag]:
        name = uuid.uuid4().hex
        bag = self._written[name] = _MemoryFile(pa.Table.from_batches(batches, schema), footer or {})
        return DataFile(name, size=0, sha256="", rows=len(bag)), bag

    def append(self, entry: Entry, index: HashIndex | None) -> None:
        named = {file.path for file in (*entry.contents.files, entry.change) if file}
        self._table.bags |= {name: bag for name, bag in self._written.items() if name in named}
        self._table.log.entries.append(entry)
