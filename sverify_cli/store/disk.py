"""A table in a project directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import pyarrow as pa

from sverify_cli.errors import Collected, Damaged
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.index import HashIndex
from sverify_cli.store import fs
from sverify_cli.store.caches import HashCache, LineCache, as_one_file
from sverify_cli.store.data_files import StoredBag
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk_log import DiskLog
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.names import require_name
from sverify_cli.store.table import Table

if TYPE_CHECKING:
    from sverify_cli.store.writer import TableWriter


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
    def writer(self, *, dry_run: bool) -> Iterator["TableWriter"]:
        from tempfile import TemporaryDirectory

        from sverify_cli.store.writer import DiskWriter

        with TemporaryDirectory(prefix="sverify-") if dry_run else self.project.writing(self.name) as scratch:
            yield DiskWriter(self.project, self.log, self.cache, Path(scratch))
