"""A table in a project directory, and the commit protocol.

Invariants, from which the order of writes follows:

- An entry never names a file that a power cut could take away, so data is durable before the entry is linked.
- A name in `log/` is a whole entry, so the entry is durable before it has that name.
- A directory in `tables/` is a whole table, so a new one is built in scratch space and renamed into place.
- Once the link may have happened the data is in use, so nothing here removes it. gc collects real leftovers.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import pyarrow as pa

from sverify_cli.errors import Damaged, SverifyError
from sverify_cli.events import committed, notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.store import fs
from sverify_cli.store.data_files import StoredBag, write_parquet
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk_log import DiskLog
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.hash_cache import HashCache
from sverify_cli.store.names import require_name
from sverify_cli.store.seal import seal
from sverify_cli.store.table import Table
from sverify_cli.store.transaction import Transaction


class DiskTable(Table):
    """The table of this name, which need not exist yet."""

    log: DiskLog

    def __init__(self, project: ProjectDirectory, name: str, *, use_cache: bool = True) -> None:
        self.project = project
        self.log = DiskLog(require_name(name), project.tables / name)
        self.cache = HashCache(project.cache(name))
        self._use_cache = use_cache
        # Versions that share a snapshot share its checksum work and its index.
        self._open_files: WeakValueDictionary[str, StoredBag] = WeakValueDictionary()

    def exists(self) -> bool:
        return self.name in self.project.names()

    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> StoredBag:
        bag = self._open_files.get(file.sha256)
        if bag is None:
            cache = self.cache if self._use_cache and file == entry.contents.snapshot else None
            try:
                bag = StoredBag(self.log.directory / file.path, file, schema, cache)
            except Damaged:
                # A drop or a gc may have run since the entry was read.
                self.log.require_same_table(entry)
                self.log.require_kept(entry)
                raise
            self._open_files[file.sha256] = bag
        return bag

    @contextmanager
    def transaction(self, *, dry_run: bool = False) -> Iterator[Transaction]:
        if dry_run:
            from tempfile import TemporaryDirectory

            with TemporaryDirectory(prefix="sverify-") as elsewhere:
                yield _DiskTransaction(self, Path(elsewhere))
        else:
            with self.project.writing(self.name) as scratch:
                yield _DiskTransaction(self, scratch)


class _DiskTransaction(Transaction):
    def __init__(self, table: DiskTable, scratch: Path) -> None:
        exists = table.exists()
        if not exists:
            table.project.require_free(table.name)
        super().__init__(table.log.head() if exists else None)
        self._table = table
        self._scratch = scratch
        self._staged: dict[str, tuple[Path, Bag]] = {}
        self._files_begun = 0

    def _write(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> tuple[DataFile, Bag]:
        self._files_begun += 1
        path = self._scratch / f"{self._files_begun}.parquet"
        file = write_parquet(path, schema, batches)
        # Its checksum was just taken from these very bytes, so there is nothing to check them against.
        bag = ParquetBag(pa.OSFile(fs.open_descriptor(path)), schema, file.rows)
        self._staged[file.path] = path, bag
        return file, bag

    def _append(self, entry: Entry) -> Entry:
        content, checksum = seal(entry.stored())
        entry = replace(entry, checksum=checksum)
        if self.head is None:
            self._create(entry, content)
        else:
            self._extend(entry, content)
        if (snapshot := entry.contents.snapshot).path in self._staged:
            self._table.cache.keep_only([self.head.contents.snapshot] if self.head else [])
            self._table.cache.store(snapshot, self._staged[snapshot.path][1].index)
        return entry

    def _create(self, entry: Entry, content: bytes) -> None:
        log = DiskLog(self._table.name, self._scratch / "table")
        fs.make_directory(log.entries_directory)
        self._install_data(entry, log)
        fs.write_durably(log.entry_path(0), content)
        fs.sync(log.entries_directory)
        log.write_head(entry, self._scratch)
        fs.make_directory(self._table.project.tables, durable=False)
        # Whoever made these directories may have been stopped before syncing them.
        fs.sync(self._table.project.state)
        fs.sync(self._table.project.root)
        fs.rename(log.directory, self._table.log.directory)
        self._make_durable(self._table.project.tables, entry)

    def _extend(self, entry: Entry, content: bytes) -> None:
        log = self._table.log
        self._install_data(entry, log)
        fs.write_durably(self._scratch / "entry.json", content)
        fs.link_new(self._scratch / "entry.json", log.entry_path(entry.sequence))
        self._make_durable(log.entries_directory, entry)
        try:
            log.write_head(entry, self._scratch)
        except OSError as error:
            notice(
                f"{log.name}@v{entry.version} is committed, but HEAD lags ({error.strerror}). The next write mends it."
            )

    def _install_data(self, entry: Entry, log: DiskLog) -> None:
        new_files = sorted({file.path for file in entry.files()} & self._staged.keys())
        if new_files:
            fs.make_directory(log.data_directory)
            for name in new_files:
                fs.sync(self._staged[name][0])
                fs.rename(self._staged[name][0], log.directory / name)
            fs.sync(log.data_directory)

    def _make_durable(self, directory: Path, entry: Entry) -> None:
        committed(f"{self._table.name}@v{entry.version}")
        try:
            fs.sync(directory)
        except OSError as error:
            raise SverifyError(
                f"{self._table.name}@v{entry.version} is visible, but the disk did not confirm it ({error.strerror}) "
                f"and a power cut could undo it. Check `sverify-cli log {self._table.name}` before you write again.",
                "outcome-unknown",
            ) from error
