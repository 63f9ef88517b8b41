"""Writing a version to an Iceberg table exactly once: columns, rows and contract in one commit.

We decide from the contract in the table, and commit without retries on the very snapshot that we inspected, so a
racing writer makes the commit fail instead of doubling rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
from pyiceberg import manifest
from pyiceberg.catalog import Catalog
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
from pyiceberg.io.pyarrow import _dataframe_to_data_files, bin_pack_record_batches, schema_to_pyarrow
from pyiceberg.table import Table, TableProperties, Transaction

from sverify_cli.connectors.base import Existing, Publication, VersionToPublish
from sverify_cli.connectors.iceberg.catalog import record_of
from sverify_cli.connectors.iceberg.metadata import summary_of
from sverify_cli.connectors.iceberg.rows import iceberg_errors, rows_in
from sverify_cli.connectors.lake import DataFile, LakeTypes, Removal, has_useful_bounds, in_types
from sverify_cli.contracts.record import FOOTER_KEY
from sverify_cli.errors import Refused, SverifyError
from sverify_cli.events import committed, notice, progress
from sverify_cli.locations.location import CatalogTable
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import held

_TYPES = LakeTypes(
    "Iceberg",
    dict.fromkeys((pa.int8(), pa.int16(), pa.uint8()), pa.int32())
    | dict.fromkeys((pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")), pa.time64("us")),
    pa.Array.to_pylist,
    "before 1 or past 9999",
)
# In memory, as pyiceberg counts. A deleted row costs the rewriting of its file, so ours are small.
_FILE_SIZE = 32 << 20
# For our copy of the metadata only. A retry would commit on top of the other writer, and we cut the files ourselves.
_WHILE_WRITING = {TableProperties.COMMIT_NUM_RETRIES: "0", TableProperties.WRITE_TARGET_FILE_SIZE_BYTES: str(1 << 62)}

Files = list[manifest.DataFile]


class IcebergPublisher:
    """One publication to one table. Making it inspects the table and the rows, and writes nothing."""

    def __init__(self, version: VersionToPublish, place: CatalogTable, catalog: Catalog, table: Table | None) -> None:
        self._version, self._place, self._catalog, self._table = version, place, catalog, table
        self._tasks = {task.file.file_path: task for task in table.scan().plan_files()} if table else {}
        has_rows = any(task.file.record_count for task in self._tasks.values())
        self._decision = version.decide(Existing(partial(record_of, place, table), lambda: has_rows) if table else None)
        change = self._decision.change  # The other rows are there already, so they fit.
        self._schema = _TYPES.schema(version.rows if change is None else change.inserts, version.contract.not_null)
        properties = table.properties if table else {}
        self._file_size = int(properties.get(TableProperties.WRITE_TARGET_FILE_SIZE_BYTES, _FILE_SIZE))

    def publish(self) -> Publication:
        version, table, written = self._version, self._table, 0
        mode: Literal["append", "overwrite"] | None = None
        if table is None or self._decision.write != "nothing":
            with iceberg_errors(SverifyError, f"cannot write {self._place}"):
                transaction = self._begin()
                change = self._change_to_write(transaction)
                removed, added = self._files_for(change, transaction)
                table = self._commit(transaction, removed, added)
            committed(f"{version} in {self._place}")
            mode = "overwrite" if change is None or removed else "append"
            written = sum(file.record_count for file in added)
        status: Literal["published", "unchanged"] = "published" if mode else "unchanged"
        kept, snapshot = len(version.rows) - written, str(table.metadata.current_snapshot_id)
        return Publication(version.name, version.number, status, mode, written, None, [], kept, snapshot)

    def _begin(self) -> Transaction:
        if (table := self._table) is None:
            self._catalog.create_namespace_if_not_exists(self._place.identifier[:-1])
            return self._catalog.create_table_transaction(self._place.identifier, self._schema)
        table.metadata = table.metadata.model_copy(update={"properties": table.properties | _WHILE_WRITING})
        return table.transaction()

    def _change_to_write(self, transaction: Transaction) -> Change | None:
        """Gives the table our columns. None if all rows must be written, as after a column was dropped or retyped."""
        keeps_columns, change, earlier = self._set_columns(transaction), self._decision.change, self._decision.earlier
        if keeps_columns and change is not None:
            return Change(in_types(change.deletes, self._schema), in_types(change.inserts, self._schema))
        if keeps_columns and earlier is not None:  # A new column is NULL in the files that are there.
            return Change.between(in_types(earlier, self._schema), in_types(self._version.rows, self._schema))
        return None

    def _set_columns(self, transaction: Transaction) -> bool:
        """A column that keeps its name and type keeps its id. Says whether all of the table's do."""
        as_arrow = partial(schema_to_pyarrow, include_field_ids=False)
        ours = {field.name: field for field in Catalog._convert_schema_if_needed(self._schema).fields}
        theirs = {field.name: field for field in transaction.table_metadata.schema().fields}
        kept = [n for n in theirs if n in ours and as_arrow(theirs[n].field_type) == as_arrow(ours[n].field_type)]
        with transaction.update_schema(allow_incompatible_changes=True) as update:
            for name in theirs.keys() - kept:
                update.delete_column(name)
            for name, field in ours.items():
                if name not in kept:
                    update.add_column((name,), field.field_type, required=field.required)
                elif field.required != theirs[name].required:
                    update.update_column(name, required=field.required)
        if [field.name for field in transaction.table_metadata.schema().fields] != list(ours):
            with transaction.update_schema() as update:
                for name in reversed(ours):
                    update.move_first(name)
        return len(kept) == len(theirs)

    def _files_for(self, change: Change | None, transaction: Transaction) -> tuple[Files, Files]:
        """Those to remove, and those to add, which are written here."""
        if change is not None:
            removal = Removal(self._data_files(transaction), change.deletes, partial(self._rows_of, transaction))
            added = self._written(chain(removal.survivors(), change.inserts.batches()), transaction)
            if not removal.missing:
                return [self._tasks[file.path].file for file in removal.touched], added
            notice(f"{self._place} has a data file that is missing, damaged or altered, so all of it is rewritten.")
            _discard(added, transaction)
        added = self._written(in_types(self._version.rows, self._schema).batches(), transaction)
        return [task.file for task in self._tasks.values()], added

    def _data_files(self, transaction: Transaction) -> list[DataFile]:
        fields: Sequence[Any] = transaction.table_metadata.schema().fields
        pairs = zip(self._schema, fields, strict=True)
        useful = [(ours, theirs) for ours, theirs in pairs if has_useful_bounds(ours)]

        def bounds(encoded: Mapping[int, bytes] | None) -> dict[str, pa.Scalar]:
            return {
                ours.name: pa.scalar(from_bytes(theirs.field_type, encoded[theirs.field_id]), ours.type)
                for ours, theirs in useful
                if encoded and theirs.field_id in encoded
            }

        files = (task.file for task in self._tasks.values())
        return [
            DataFile(f.file_path, f.file_size_in_bytes, bounds(f.lower_bounds), bounds(f.upper_bounds)) for f in files
        ]

    def _rows_of(self, transaction: Transaction, file: DataFile) -> Bag | None:
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            return held(rows_in([self._tasks[file.path]], transaction.table_metadata, transaction._table.io))
        return None

    def _written(self, batches: Iterable[pa.RecordBatch], transaction: Transaction) -> Files:
        metadata, io = transaction.table_metadata, transaction._table.io

        def write(group: list[pa.RecordBatch]) -> Files:
            rows = pa.Table.from_batches(group)
            files = list(_dataframe_to_data_files(metadata, rows, io)) if rows.num_rows else []
            if sum(file.record_count for file in files) != rows.num_rows:
                raise Refused(
                    f"pyiceberg finds no partition of {self._place} for some rows, as for a NaN.",
                    "iceberg-cannot-hold",
                    hint="Publish to a new table.",
                )
            return files

        written: Files = []
        with progress(f"writing {self._place}", len(self._version.rows)) as advance:
            for files in ordered_map(write, bin_pack_record_batches(batches, self._file_size)):
                written += files
                advance(sum(file.record_count for file in files))
        return written

    def _commit(self, transaction: Transaction, removed: Files, added: Files) -> Table:
        contract = self._version.contract
        update = transaction.update_snapshot(summary_of(contract.plan, contract.epoch))
        with update.overwrite() if removed else update.fast_append() as snapshot:
            for file in removed:
                snapshot.delete_data_file(file)
            for file in added:
                snapshot.append_data_file(file)
        try:
            return transaction.set_properties({FOOTER_KEY: contract.to_json()}).commit_transaction()
        except (CommitFailedException, TableAlreadyExistsError):
            # The new files stay: a request that was sent twice may have met our own commit.
            raise Refused(
                f"another writer committed to {self._place} meanwhile.", "conflict", hint="Publish again."
            ) from None


def _discard(files: Files, transaction: Transaction) -> None:
    for file in files:
        transaction._table.io.delete(file.file_path)
