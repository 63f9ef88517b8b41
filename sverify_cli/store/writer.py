"""Writing one table's files, for whoever holds its lock.

The order of writes to disk follows from four invariants:
- An entry never names a file that a power cut could take away, so data is durable before the entry is linked.
- A name in `log/` is a whole entry, so the entry is durable before it has that name.
- A directory in `tables/` is a whole table, so a new one is built in scratch space and renamed into place.
- Once the link may have happened the data is in use, so nothing here removes it. gc collects real leftovers.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from sverify_cli.errors import SverifyError
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import without_listed_values
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.store import fs
from sverify_cli.store.caches import HashCache, as_one_file
from sverify_cli.store.data_files import layout_of, stored_layout, write_draft, write_parquet
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.layers import Layers
from sverify_cli.store.log import DiskLog, checksummed_json, entry_file

Batches = Iterable[pa.RecordBatch]
Footer = Mapping[bytes, bytes]


class TableWriter(ABC):
    head: Entry | None
    """The current version, which cannot move while the writer lives. None if the table is new."""

    @abstractmethod
    def write(self, schema: pa.Schema, batches: Batches, footer: Footer | None = None) -> tuple[DataFile, Bag]:
        """A file that belongs to no version until an appended entry names it."""

    def write_draft(self, schema: pa.Schema, batches: Batches) -> tuple[DataFile, Bag]:
        """`write`, as cheaply as can be, for rows that will probably not be kept. No entry may name the file."""
        return self.write(schema, batches)

    @abstractmethod
    def append(self, entry: Entry, index: HashIndex | None) -> None:
        """Make an entry the current version. `index` is that of its rows, if they were all hashed anyway."""

    def restrict(self, access: int) -> None:  # noqa: B027
        """Keep the table's rows, from now on, from those whom these permissions of a directory leave out."""

    def keep_settings(self, settings: dict[str, Any]) -> None:
        """Replace the standing settings: at once, or for a new table with its first entry."""
        raise TypeError("only a source in a project has standing settings")


class DiskWriter(TableWriter):
    def __init__(self, project: ProjectDirectory, log: DiskLog, cache: HashCache, scratch: Path) -> None:
        self.head = log.head() if log.name in project.names() else None
        if self.head is None:
            project.require_free(log.name)
        self._project, self._log, self._cache, self._scratch = project, log, cache, scratch
        self._paths = (scratch / f"{number}.parquet" for number in count())
        self._written: dict[str, Path] = {}
        """Where each file is until it is installed, by the path that an entry would give it."""
        self._first_settings: dict[str, Any] = {}
        self._access = 0o777
        if self.head:
            self.restrict(fs.permissions(log.path("data")))

    def restrict(self, access: int) -> None:
        self._access &= access
        fs.restrict(self._scratch, self._access)

    def write(self, schema: pa.Schema, batches: Batches, footer: Footer | None = None) -> tuple[DataFile, Bag]:
        file = write_parquet(path := next(self._paths), schema, batches, footer)
        self._written[file.path] = path
        return file, _just_written(path, schema, file)

    def write_draft(self, schema: pa.Schema, batches: Batches) -> tuple[DataFile, Bag]:
        file = write_draft(path := next(self._paths), schema, batches)
        return file, _just_written(path, schema, file)

    def keep_settings(self, settings: dict[str, Any]) -> None:
        if self.head is None:
            self._first_settings = settings
            return
        (log := self._log).prepare()
        fs.sync(log.entries_directory)  # HEAD is about to name a commit that a crashed writer may have left unsynced.
        log.write_settings(settings, self._scratch)
        self._project.tell_committed(f"the settings of {log.name}")
        fs.sync(log.directory)
        log.write_head(self.head, self._scratch)

    def append(self, entry: Entry, index: HashIndex | None) -> None:
        # An entry outlives gc, so it may hold no cell's value.
        layout = stored_layout(without_listed_values(layout_of(entry.contents)))
        entry = replace(entry, contents=replace(entry.contents, arrow_schema=layout))
        if entry.message is None and self._project.stage:
            entry = replace(entry, message=self._project.stage.option("message"))
        content, checksum = checksummed_json(entry.stored())
        entry = replace(entry, checksum=checksum)
        if self.head is None:
            self._create(entry, content)
        else:
            self._extend(entry, content)
        self._update_cache(entry.contents, index)

    def _create(self, entry: Entry, content: bytes) -> None:
        log = DiskLog(self._log.name, Layers(self._scratch))
        fs.make_directory(log.entries_directory)
        self.install(entry.files(), log)
        fs.write_durably(log.directory / entry_file(0), content)
        fs.sync(log.entries_directory)
        if self._first_settings:
            log.write_settings(self._first_settings, self._scratch)
        log.write_head(entry, self._scratch)
        fs.make_directory(self._log.directory.parent, durable=False)
        # Whoever made these directories may have been stopped before syncing them.
        fs.sync(self._project.state)
        fs.sync(self._project.root)
        fs.rename(log.directory, self._log.directory)
        self._make_durable(self._log.directory.parent, entry)

    def _extend(self, entry: Entry, content: bytes) -> None:
        (log := self._log).prepare()
        self.install(entry.files(), log)
        fs.write_durably(self._scratch / "entry.json", content)
        fs.link_new(self._scratch / "entry.json", log.directory / entry_file(entry.sequence))
        self._make_durable(log.entries_directory, entry)
        try:
            log.write_head(entry, self._scratch)
        except OSError as error:
            notice(
                f"{log.name}@v{entry.version} is committed, but HEAD lags ({error.strerror}). The next write mends it."
            )

    def install(self, files: Iterable[DataFile], log: DiskLog) -> None:
        """Move those of these files that were written here to their place, durably."""
        if new_files := sorted({file.path for file in files} & self._written.keys()):
            fs.make_directory(log.data_directory)
            fs.restrict(log.data_directory, self._access)
            for name in new_files:
                fs.restrict(written := self._written.pop(name), self._access)
                fs.sync(written)
                fs.rename(written, log.directory / name)
            fs.sync(log.data_directory)

    def _make_durable(self, directory: Path, entry: Entry) -> None:
        self._project.tell_committed(f"{self._log.name}@v{entry.version}")
        try:
            fs.sync(directory)
        except OSError as error:
            raise SverifyError(
                f"{self._log.name}@v{entry.version} is visible, but the disk did not confirm it ({error.strerror}) "
                "and a power cut could undo it.",
                "outcome-unknown",
                hint=f"Check `sverify-cli log {self._log.name}` before you write again.",
            ) from error

    def _update_cache(self, contents: Contents, index: HashIndex | None) -> None:
        before = self.head.contents if self.head else contents
        if index is not None or not set(before.patches) <= set(contents.patches):
            self._cache.keep_only([*before.files, *contents.files])
        if index is not None:
            self._cache.store(as_one_file(contents), index)
        with suppress(OSError):  # A row that can be guessed can be found by its hash.
            fs.restrict(self._project.cache(self._log.name), self._access)


def _just_written(path: Path, schema: pa.Schema, file: DataFile) -> Bag:
    """Any checksum was just taken from these very bytes, so there is nothing to check them against."""
    return ParquetBag(pa.OSFile(fs.open_descriptor(path)), schema, file.rows)
