"""A table that lives in one process and touches no file."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.index import HashIndex
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.log import Log
from sverify_cli.store.table import Table
from sverify_cli.store.writer import Batches, Footer, TableWriter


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
