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


def load_totals(view: DiskTable, entry: Entry, sql: str) -> pa.Table | None:
    """Those that `sql` added up for this version."""
    parts = view.cache.load(_FILE, outcome(entry))
    return pa.ipc.open_stream(parts[0]).read_all() if parts and parts[1] == sql.encode() else None


def store_totals(view: DiskTable, entry: Entry, sql: str, totals: pa.Table) -> None:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), totals.schema) as writer:
        writer.write_table(totals)
    with suppress(OSError):
        fs.make_restricted(view.cache.directory, view.access)
        view.cache.store(_FILE, outcome(entry), [sink.getvalue(), sql.encode()])


def forget_outlived_totals(project: ProjectDirectory) -> None:
    """Totals hold keys and sums that the view may not show, so they go with the versions that they came from."""
    for view in (DiskTable(project, name) for name in project.names()):
        if fs.exists(path := view.cache.directory / _FILE) and not _are_of_kept_versions(view):
            fs.remove(path)


def _are_of_kept_versions(view: DiskTable) -> bool:
    with suppress(SverifyError):
        if (head := view.log.head()).contract and view.cache.load(_FILE, outcome(head)):
            read = recorded_entries(Contract.from_record(head.contract), view.project)
            return all(name in read and view.project.log(name).kept().has(read[name].version) for name in head.inputs)
    return False


def outcome(entry: Entry) -> str:
    """All that a refresh has made. The contract names the plan and each input's rows."""
    aside = {name: contents.digest for name, contents in entry.quarantines.items()}
    return json.dumps([entry.contract, entry.contents.digest, aside], sort_keys=True)
