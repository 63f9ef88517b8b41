"""A view's running totals on disk. Whatever is wrong with the file costs a recomputation, never an answer.

It holds a hash of what the totals were made from, a checksum, and an Arrow stream.
"""

import hashlib
import json
from contextlib import suppress

import pyarrow as pa

from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import SverifyError
from sverify_cli.store import fs
from sverify_cli.store.caches import TOTALS_FILE, write_quietly
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import DiskTable

_HASH_SIZE = 32


class TotalsCache:
    def __init__(self, view: DiskTable) -> None:
        self._view = view
        self._path = view.project.cache(view.name) / TOTALS_FILE

    def load(self, entry: Entry, sql: str) -> pa.Table | None:
        """Those that `sql` added up for this version."""
        content = self._content()
        rows = content[2 * _HASH_SIZE :]
        return pa.ipc.open_stream(rows).read_all() if content.startswith(_header(entry, sql, rows)) else None

    def store(self, entry: Entry, sql: str, totals: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, totals.schema) as writer:
            writer.write_table(totals)
        rows = sink.getvalue().to_pybytes()
        with suppress(OSError):
            fs.make_directory(self._path.parent, durable=False)
            fs.restrict(self._path.parent, self._view.access)
            write_quietly(self._path, [_header(entry, sql, rows), rows])

    def forget_if_outlived(self) -> None:
        """Totals hold keys and sums that the view may not show, so they go with the versions that they came from."""
        if fs.exists(self._path) and not self._is_of_kept_versions():
            fs.remove(self._path)

    def _is_of_kept_versions(self) -> bool:
        project = self._view.project
        with suppress(SverifyError):
            head = self._view.log.head()
            if head.contract and self._content().startswith(_origin(head)):
                read = recorded_entries(Contract.from_record(head.contract), project)
                kept = [name for name, entry in read.items() if project.log(name).kept().has(entry.version)]
                return len(kept) == len(head.inputs)
        return False

    def _content(self) -> bytes:
        with suppress(OSError, SverifyError):
            return fs.read(self._path) or b""
        return b""


def forget_outlived_totals(project: ProjectDirectory) -> None:
    for name in project.names():
        TotalsCache(DiskTable(project, name)).forget_if_outlived()


def _origin(entry: Entry) -> bytes:
    """The contract names the plan and each input's rows."""
    aside = {name: contents.digest for name, contents in entry.quarantines.items()}
    return hashlib.sha256(json.dumps([entry.contract, entry.contents.digest, aside], sort_keys=True).encode()).digest()


def _header(entry: Entry, sql: str, rows: bytes) -> bytes:
    origin = _origin(entry)
    return origin + hashlib.sha256(origin + sql.encode() + rows).digest()
