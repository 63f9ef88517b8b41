"""Writing a version to a Delta table exactly once: rows, contract and `txn` in one commit.

deltalake does not enforce `txn` versions. We decide from the contract in the table, and commit without retries on
the very snapshot that we inspected, so a racing writer makes the commit fail instead of doubling rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError

from sverify_cli.contracts import delta_log
from sverify_cli.contracts.delta_rows import delta_errors
from sverify_cli.contracts.lineage import copy_contract, recorded_entries, require_no_rewind
from sverify_cli.contracts.record import FOOTER_KEY, Contract
from sverify_cli.errors import Collected, InvalidContract, Refused, SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.events import committed
from sverify_cli.publishing import constraints
from sverify_cli.publishing.delta_types import delta_batches, delta_schema
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import started
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.entry import MAX_VERSION, Entry
from sverify_cli.store.names import Wanted


@dataclass(frozen=True)
class Publication:
    """What `publish` did."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Literal["append", "overwrite"] | None
    rows_written: int
    delta_version: int
    constraints_added: list[str]


def publish(source: DiskTable, version: Wanted | None, path: Path, *, force: bool) -> Publication:
    if file := next((place for place in (path, *path.parents) if place.is_file()), None):
        raise UsageError(f"{file} is a file. A Delta table is a directory: name one.")
    if odd := set(str(path.absolute())) & set("%[]^|"):
        raise UsageError(f"deltalake mishandles {listed(sorted(odd))} in the path {path.absolute()}. Choose another.")
    entry, rows = source.read(version)
    contract = Contract.from_record(entry.contract) if entry.contract else copy_contract(source.name, entry)
    if contract.epoch > MAX_VERSION:
        raise Refused(
            f"the source versions add up to more than Delta's txn can hold, {MAX_VERSION}.", "delta-cannot-hold"
        )
    with delta_errors(UnreadableInput, f"cannot open the Delta table {path}"):
        table = DeltaTable(path.absolute()) if DeltaTable.is_deltatable(str(path.absolute())) else None
    recorded = None if table is None else _recorded(source, contract, path, table.version(), force=force)

    schema = delta_schema(rows, contract.not_null)
    checks = constraints.try_out(contract.checks, schema, list(delta_batches(rows.head(1), schema)))
    mode: Literal["append", "overwrite"] | None = None
    with _committing(path):
        if table is not None:
            constraints.drop_outdated(table, checks)
        if table is None or recorded != contract:
            added = _only_added(source, recorded, entry)
            mode, rows = ("overwrite", rows) if added is None else ("append", added)
            _write(table, path, rows, schema, contract, mode)
            committed(f"{source.name}@v{entry.version} in the Delta table {path}")
        # Opened anew: a writer may have come since, and constraints must not be added to its table.
        table = DeltaTable(path.absolute())
        if delta_log.newest_record(path, table.version()).contract != contract:
            checks = {}
        repaired = constraints.add_missing(table, checks)
    written = len(rows) if mode else 0
    return Publication(
        source.name, entry.version, "published" if mode else "unchanged", mode, written, table.version(), repaired
    )


def _recorded(source: DiskTable, contract: Contract, path: Path, delta_version: int, *, force: bool) -> Contract | None:
    """The contract that the Delta table's rows stand for. None if they must be overwritten whole."""
    try:
        try:
            found = delta_log.newest_record(path, delta_version)
            recorded = found.contract
        except InvalidContract as error:
            raise _not_ours(str(error)) from None
        if found.stale:
            raise _not_ours(f"The contract of {path} is stale: {found.stale}.")
        if recorded.view != contract.view:
            raise _not_ours(f"{path} holds {recorded.view}, not {contract.view}.")
        require_no_rewind(recorded, recorded_entries(contract, source.project), source.project, str(path))
    except Refused:
        if not force:
            raise
        return None
    return recorded


def _not_ours(why: str) -> Refused:
    return Refused(f"{why} To overwrite its rows, pass --force.", "foreign-table")


def _only_added(source: DiskTable, recorded: Contract | None, entry: Entry) -> Bag | None:
    """The rows to append, if the published version is still here and has only gained rows."""
    if recorded is None:
        return None
    if entry.contract is None:
        earlier = source.log.find(recorded.sources.get(source.name, -1), entry)
        earlier = earlier if earlier and copy_contract(source.name, earlier) == recorded else None
    elif entry.contract["plan"] == recorded.plan and entry.contract["table_ids"] == recorded.table_ids:
        record = recorded.to_record()
        earlier = next((each for each in source.log.newest_first(entry) if each.contract == record), None)
    else:
        return None
    if earlier is not None and (earlier.contents.schema, earlier.policies) == (entry.contents.schema, entry.policies):
        with suppress(Collected):
            change = source.change(earlier, entry)
            return None if change.deletes else change.inserts
    return None


def _write(
    table: DeltaTable | None,
    path: Path,
    rows: Bag,
    schema: pa.Schema,
    contract: Contract,
    mode: Literal["append", "overwrite"],
) -> None:
    properties = CommitProperties(
        custom_metadata={FOOTER_KEY: contract.to_json()},
        max_commit_retries=0,
        app_transactions=[Transaction(f"sverify:{contract.view}", contract.epoch)],
    )
    reader = pa.RecordBatchReader.from_batches(schema, started(delta_batches(rows, schema)))
    if table is None:
        write_deltalake(path.absolute(), reader, mode="error", commit_properties=properties)
    elif mode == "append":
        write_deltalake(table, reader, mode="append", commit_properties=properties)
    else:
        write_deltalake(table, reader, mode="overwrite", schema_mode="overwrite", commit_properties=properties)


@contextmanager
def _committing(path: Path) -> Iterator[None]:
    with delta_errors(SverifyError, f"cannot write the Delta table {path}"):
        try:
            yield
        except Exception as error:
            if isinstance(error, CommitFailedError) or "already exists" in str(error):
                raise Refused(f"another writer committed to {path} meanwhile. Publish again.", "conflict") from None
            raise
