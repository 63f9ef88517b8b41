"""A table that lives in one process and touches no file."""

import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.log import Log
from sverify_cli.store.table import Table
from sverify_cli.store.transaction import Transaction


class _MemoryFile(MemoryBag):
    def __init__(self, table: pa.Table, footer: Mapping[bytes, bytes]) -> None:
        super().__init__(table)
        self._footer = footer

    @property
    def footer(self) -> Mapping[bytes, bytes]:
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
    def transaction(self, *, dry_run: bool = False) -> Iterator[Transaction]:
        with self._lock:
            yield _MemoryTransaction(self)


class _MemoryTransaction(Transaction):
    def __init__(self, table: MemoryTable) -> None:
        super().__init__(table.log.head() if table.log.entries else None)
        self._table = table
        self._staged: dict[str, Bag] = {}

    def _write(
        self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], footer: Mapping[bytes, bytes] | None = None
    ) -> tuple[DataFile, Bag]:
        name = uuid.uuid4().hex
        bag = self._staged[name] = _MemoryFile(pa.Table.from_batches(batches, schema), footer or {})
        return DataFile(name, size=0, sha256="", rows=len(bag)), bag

    def keep_settings(self, settings: dict[str, Any]) -> None:
        raise TypeError("only a source in a project has standing settings")

    def _append(self, entry: Entry) -> Entry:
        named = {file.path for file in (*entry.contents.files, entry.change) if file}
        self._table.bags |= {name: bag for name, bag in self._staged.items() if name in named}
        self._table.log.entries.append(entry)
        return entry
