"""A view's running totals on disk. Whatever is wrong with the file costs a recomputation, never an answer."""

import json
from contextlib import suppress

import pyarrow as pa

from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import SverifyError
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import DiskTable

_FILE = "totals"


class TotalsCache:
    def __init__(self, view: DiskTable) -> None:
        self._view = view
        self._path = view.cache.directory / _FILE

    def load(self, entry: Entry, sql: str) -> pa.Table | None:
        """Those that `sql` added up for this version."""
        parts = self._view.cache.load(_FILE, _origin(entry))
        return pa.ipc.open_stream(parts[0]).read_all() if parts and parts[1] == sql.encode() else None

    def store(self, entry: Entry, sql: str, totals: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, totals.schema) as writer:
            writer.write_table(totals)
        with suppress(OSError):
            fs.make_restricted(self._path.parent, self._view.access)
            self._view.cache.store(_FILE, _origin(entry), [sink.getvalue(), sql.encode()])

    def forget_if_outlived(self) -> None:
        """Totals hold keys and sums that the view may not show, so they go with the versions that they came from."""
        if fs.exists(self._path) and not self._is_of_kept_versions():
            fs.remove(self._path)

    def _is_of_kept_versions(self) -> bool:
        project = self._view.project
        with suppress(SverifyError):
            head = self._view.log.head()
            if head.contract and self._view.cache.load(_FILE, _origin(head)):
                read = recorded_entries(Contract.from_record(head.contract), project)
                kept = [name for name, entry in read.items() if project.log(name).kept().has(entry.version)]
                return len(kept) == len(head.inputs)
        return False


def forget_outlived_totals(project: ProjectDirectory) -> None:
    for name in project.names():
        TotalsCache(DiskTable(project, name)).forget_if_outlived()


def _origin(entry: Entry) -> str:
    """The contract names the plan and each input's rows."""
    aside = {name: contents.digest for name, contents in entry.quarantines.items()}
    return json.dumps([entry.contract, entry.contents.digest, aside], sort_keys=True)
