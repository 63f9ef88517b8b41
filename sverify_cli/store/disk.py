"""A table in a project directory, and the commit protocol.

Invariants, from which the order of writes follows:

- An entry never names a file that a power cut could take away, so data is durable before the entry is linked.
- A name in `log/` is a whole entry, so the entry is durable before it has that name.
- A directory in `tables/` is a whole table, so a new one is built in scratch space and renamed into place.
- Once the link may have happened the data is in use, so nothing here removes it. gc collects real leftovers.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from sverify_cli.errors import Damaged, SverifyError
from sverify_cli.events import committed, notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.store import fs
from sverify_cli.store.data_files import StoredBag, write_draft, write_parquet
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk_log import DiskLog
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.hash_cache import HashCache, as_one_file
from sverify_cli.store.line_cache import LineCache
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
        self.line_cache = LineCache(project.cache(name))
        self._use_cache = use_cache
        # Versions that share a snapshot share its checksum work and its index.
        self._open_files: WeakValueDictionary[str, StoredBag] = WeakValueDictionary()

    def neighbour(self, name: str) -> "DiskTable":
        spelled = {each.lower(): each for each in self.project.names()}.get(name.lower(), name)
        return DiskTable(self.project, self.project.log(spelled).name)

    def exists(self) -> bool:
        return self.name in self.project.names()

    def open(self, file: DataFile, schema: pa.Schema, entry: Entry) -> StoredBag:
        bag = self._open_files.get(file.sha256)
        if bag is None:
            is_indexed = file in (entry.contents.snapshot, *entry.contents.patches)
            cache = self.cache if self._use_cache and is_indexed else None
            try:
                bag = StoredBag(self.log.directory / file.path, file, schema, cache)
            except Damaged:
                # A drop or a gc may have run since the entry was read.
                self.log.require_same_table(entry)
                self.log.require_kept(entry)
                raise
            bag.reads_ahead = file not in entry.contents.patches
            self._open_files[file.sha256] = bag
        return bag

    def _known_index(self, contents: Contents) -> HashIndex | None:
        return self.cache.load(as_one_file(contents)) if self._use_cache else None

    @contextmanager
    def transaction(self, *, dry_run: bool = False) -> Iterator[Transaction]:
        if dry_run:
            from tempfile import TemporaryDirectory

            with TemporaryDirectory(prefix="sverify-") as elsewhere:
                yield _DiskTransaction(self, Path(elsewhere))
        else:
            with self.project.writing(self.name) as scratch:
                yield _DiskTransaction(self, scratch)


def _just_written(path: Path, schema: pa.Schema, file: DataFile) -> Bag:
    """Any checksum was just taken from these very bytes, so there is nothing to check them against."""
    return ParquetBag(pa.OSFile(fs.open_descriptor(path)), schema, file.rows)


class _DiskTransaction(Transaction):
    def __init__(self, table: DiskTable, scratch: Path) -> None:
        exists = table.exists()
        if not exists:
            table.project.require_free(table.name)
        super().__init__(table.log.head() if exists else None)
        self._table = table
        self._scratch = scratch
        self._staged: dict[str, Path] = {}
        self._files_begun = 0
        self._first_settings: dict[str, Any] = {}

    def keep_settings(self, settings: dict[str, Any]) -> None:
        if self.head is None:
            self._first_settings = settings
            return
        log = self._table.log
        fs.sync(log.entries_directory)  # HEAD is about to name a commit that a crashed writer may have left unsynced.
        log.write_settings(settings, self._scratch)
        committed(f"the settings of {log.name}")
        fs.sync(log.directory)
        log.write_head(self.head, self._scratch)

    def _write(
        self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], footer: Mapping[bytes, bytes] | None = None
    ) -> tuple[DataFile, Bag]:
        path = self._new_path()
        file = write_parquet(path, schema, batches, footer)
        self._staged[file.path] = path
        return file, _just_written(path, schema, file)

    def _write_draft(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> tuple[DataFile, Bag]:
        path = self._new_path()
        file = write_draft(path, schema, batches)
        return file, _just_written(path, schema, file)

    def _new_path(self) -> Path:
        self._files_begun += 1
        return self._scratch / f"{self._files_begun}.parquet"

    def _append(self, entry: Entry) -> Entry:
        content, checksum = seal(entry.stored(), entry.format)
        entry = replace(entry, checksum=checksum)
        if self.head is None:
            self._create(entry, content)
        else:
            self._extend(entry, content)
        self._update_cache(entry.contents)
        return entry

    def _update_cache(self, contents: Contents) -> None:
        before = self.head.contents if self.head else contents
        rows = self._whole_rows.get(contents.files)
        if rows is not None or not set(before.patches) <= set(contents.patches):
            self._table.cache.keep_only([*before.files, *contents.files])
        if rows is not None:
            self._table.cache.store(as_one_file(contents), rows.index)

    def _create(self, entry: Entry, content: bytes) -> None:
        log = DiskLog(self._table.name, self._scratch / "table")
        fs.make_directory(log.entries_directory)
        self._install_data(entry, log)
        fs.write_durably(log.entry_path(0), content)
        fs.sync(log.entries_directory)
        if self._first_settings:
            log.write_settings(self._first_settings, self._scratch)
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
                fs.sync(self._staged[name])
                fs.rename(self._staged[name], log.directory / name)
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
