"""Writing a version to a Delta table exactly once: rows, contract and `txn` in one commit.

deltalake does not enforce `txn` versions. We decide from the contract in the table, and commit without retries on
the very snapshot that we inspected, so a racing writer makes the commit fail instead of doubling rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError

from sverify_cli.contracts import delta_log
from sverify_cli.contracts.delta_rows import delta_errors
from sverify_cli.contracts.record import FOOTER_KEY, Contract
from sverify_cli.errors import Refused, SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.events import committed
from sverify_cli.publishing import constraints
from sverify_cli.publishing.decision import Edition
from sverify_cli.publishing.delta_types import delta_batches, delta_schema
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import started
from sverify_cli.store.entry import MAX_VERSION


def publish_to_delta(
    edition: Edition, path: Path, *, force: bool
) -> tuple[Literal["append", "overwrite"] | None, int, int, list[str]]:
    """The last four fields of a `Publication`."""
    if file := next((place for place in (path, *path.parents) if place.is_file()), None):
        raise UsageError(f"{file} is a file. A Delta table is a directory: name one.")
    if odd := set(str(path.absolute())) & set("%[]^|"):
        raise UsageError(f"deltalake mishandles {listed(sorted(odd))} in the path {path.absolute()}. Choose another.")
    rows, contract = edition.rows, edition.contract
    if contract.epoch > MAX_VERSION:
        raise Refused(
            f"the source versions add up to more than Delta's txn can hold, {MAX_VERSION}.", "delta-cannot-hold"
        )
    with delta_errors(UnreadableInput, f"cannot open the Delta table {path}"):
        table = DeltaTable(path.absolute()) if DeltaTable.is_deltatable(str(path.absolute())) else None
    find_record = None if table is None else partial(delta_log.newest_record, path, table.version())
    decision = edition.decide(find_record, force=force)

    schema = delta_schema(rows, contract.not_null)
    checks = constraints.try_out(contract.checks, schema, list(delta_batches(rows.head(1), schema)))
    mode: Literal["append", "overwrite"] | None = None
    with _committing(path):
        if table is not None:
            constraints.drop_outdated(table, checks)
        if decision.write != "nothing":
            added = None if decision.change is None or decision.change.deletes else decision.change.inserts
            mode, rows = ("overwrite", rows) if added is None else ("append", added)
            _write(table, path, rows, schema, contract, mode)
            committed(f"{edition} in the Delta table {path}")
        # Opened anew: a writer may have come since, and constraints must not be added to its table.
        table = DeltaTable(path.absolute())
        if delta_log.newest_record(path, table.version()).contract != contract:
            checks = {}
        repaired = constraints.add_missing(table, checks)
    return mode, len(rows) if mode else 0, table.version(), repaired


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
