"""Writing a version to an Iceberg table exactly once: columns, rows and contract in one commit.

We decide from the contract in the table, and commit without retries on the very snapshot that we inspected, so a
racing writer makes the commit fail instead of doubling rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any

import pyarrow as pa
from pyiceberg import manifest
from pyiceberg.catalog import Catalog
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
from pyiceberg.io.pyarrow import _dataframe_to_data_files, bin_pack_record_batches, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, TableProperties, Transaction
from pyiceberg.table.metadata import TableMetadata

from sverify_cli.connectors import lake
from sverify_cli.connectors.iceberg.metadata import summary_of
from sverify_cli.connectors.iceberg.table import opened, record, rows_in
from sverify_cli.connectors.publication import Decision, LakePublication, Mode, VersionToPublish
from sverify_cli.contracts.record import FOOTER_KEY
from sverify_cli.errors import Refused, SverifyError
from sverify_cli.events import committed, progress
from sverify_cli.locations.location import CatalogTable
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import held

_TYPES = lake.LakeTypes(
    "Iceberg",
    dict.fromkeys((pa.int8(), pa.int16(), pa.uint8()), pa.int32())
    | dict.fromkeys((pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")), pa.time64("us")),
    pa.Array.to_pylist,
    "before 1 or past 9999",
)
# In memory, as pyiceberg counts. A deleted row costs the rewriting of its file, so ours are small.
_FILE_SIZE = 32 << 20
_REWRITTEN_SIZE = _FILE_SIZE // 2  # Two threads can then rewrite one file.
# For our copy of the metadata only. A retry would commit on top of the other writer, and we cut the files ourselves.
_WHILE_WRITING = {TableProperties.COMMIT_NUM_RETRIES: "0", TableProperties.WRITE_TARGET_FILE_SIZE_BYTES: str(1 << 62)}

Files = list[manifest.DataFile]
Tasks = list[FileScanTask]


def publish(version: VersionToPublish, place: CatalogTable) -> LakePublication:
    with opened(place) as (catalog, table):
        tasks = list(table.scan().plan_files()) if table else []
        found, has_rows = partial(record, place, table), any(task.file.record_count for task in tasks)
        change, is_current = version.decide(found, has_rows=has_rows, adds_columns=True) if table else Decision()
        if table and is_current:
            return LakePublication.of(version, None, 0, [], snapshot_id=str(table.metadata.current_snapshot_id))
        # Beside a change, the other rows are there already, so they fit.
        schema = _TYPES.schema(version.rows if change is None else change.inserts, version.contract.not_null)
        with lake.library_errors(SverifyError, f"cannot write {place}"):
            if table is None:
                catalog.create_namespace_if_not_exists(place.identifier[:-1])
            transaction = table.transaction() if table else catalog.create_table_transaction(place.identifier, schema)
            return _Commit(version, place, schema, transaction, tasks).write(change)


class _Commit:
    def __init__(
        self, version: VersionToPublish, place: CatalogTable, schema: pa.Schema, transaction: Transaction, tasks: Tasks
    ) -> None:
        self._version, self._place, self._schema, self._transaction = version, place, schema, transaction
        self._tasks, table = {task.file.file_path: task for task in tasks}, transaction._table
        self._own_size = int(table.properties.get(TableProperties.WRITE_TARGET_FILE_SIZE_BYTES, 0))
        table.metadata = table.metadata.model_copy(update={"properties": table.properties | _WHILE_WRITING})
        self._io = table.io

    def write(self, change: Change | None) -> LakePublication:
        version, contract, transaction = self._version, self._version.contract, self._transaction
        change = change if self._set_columns() else None
        removed, added = self._files_for(change)
        update = transaction.update_snapshot(summary_of(contract.plan, contract.epoch))
        with update.overwrite() if removed else update.fast_append() as snapshot:
            for file in removed:
                snapshot.delete_data_file(file)
            for file in added:
                snapshot.append_data_file(file)
        try:
            transaction.set_properties({FOOTER_KEY: contract.to_json()}).commit_transaction()
        except (CommitFailedException, TableAlreadyExistsError):
            # The new files stay: a request that was sent twice may have met our own commit.
            raise lake.lost_race(self._place) from None
        committed(f"{version} in {self._place}")
        mode: Mode = "overwrite" if change is None or removed else "append"
        written = sum(file.record_count for file in added)
        return LakePublication.of(version, mode, written, [], snapshot_id=str(snapshot.snapshot_id))

    def _set_columns(self) -> bool:
        """A column that keeps its name and type keeps its id. Says whether all of the table's do."""
        transaction, as_arrow = self._transaction, partial(schema_to_pyarrow, include_field_ids=False)
        ours = {field.name: field for field in Catalog._convert_schema_if_needed(self._schema).fields}
        theirs = {field.name: field for field in transaction.table_metadata.schema().fields}
        kept = [n for n in theirs if n in ours and as_arrow(theirs[n].field_type) == as_arrow(ours[n].field_type)]
        lost = Schema(*(field for name, field in theirs.items() if name not in kept))
        layouts: list[Any] = [*transaction.table_metadata.partition_specs, transaction.table_metadata.sort_order()]
        for name in filter(None, (lost.find_column_name(by.source_id) for each in layouts for by in each.fields)):
            problem = f"{self._place} is or was partitioned or sorted by {name!r}, which is gone or retyped."
            raise Refused(problem, "iceberg-cannot-hold", hint="Keep that column, or publish to a new table.")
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

    def _files_for(self, change: Change | None) -> tuple[Files, Files]:
        """Those to remove, and those to add, which are written here."""
        if change is not None:
            files = (self._described(task.file) for task in self._tasks.values())
            removal = lake.Removal(files, lake.in_types(change.deletes, self._schema))
            rows = chain(lake.in_types(change.inserts, self._schema).batches(), removal.survivors(self._rows_of))
            with suppress(lake.Damaged):
                added = self._written(rows, _REWRITTEN_SIZE if change.deletes else _FILE_SIZE)
                return [self._tasks[file.path].file for file in removal.touched], added
            lake.tell_damaged(self._place)
        added = self._written(lake.in_types(self._version.rows, self._schema).batches(), _FILE_SIZE)
        return [task.file for task in self._tasks.values()], added

    @cached_property
    def _metadata(self) -> TableMetadata:
        """With our columns."""
        return self._transaction.table_metadata

    def _described(self, file: manifest.DataFile) -> lake.DataFile:
        fields: Sequence[Any] = self._metadata.schema().fields

        def bounds(encoded: Mapping[int, bytes] | None) -> dict[str, pa.Scalar]:
            return {
                ours.name: pa.scalar(from_bytes(theirs.field_type, encoded[theirs.field_id]), ours.type)
                for ours, theirs in zip(self._schema, fields, strict=True)
                if encoded and theirs.field_id in encoded and lake.has_bounds(ours)
            }

        least, greatest = bounds(file.lower_bounds), bounds(file.upper_bounds)
        return lake.DataFile(file.file_path, file.file_size_in_bytes, least, greatest)

    def _rows_of(self, file: lake.DataFile) -> Bag:
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            return held(rows_in([self._tasks[file.path]], self._metadata, self._io))
        raise lake.Damaged(f"{file.path} is gone or cannot be read.")

    def _written(self, batches: Iterable[pa.RecordBatch], size: int) -> Files:
        def write(group: list[pa.RecordBatch]) -> Files:
            rows = pa.Table.from_batches(group)
            files = list(_dataframe_to_data_files(self._metadata, rows, self._io)) if rows.num_rows else []
            if sum(file.record_count for file in files) != rows.num_rows:
                problem = f"pyiceberg finds no partition of {self._place} for some rows, as for a NaN."
                raise Refused(problem, "iceberg-cannot-hold", hint="Publish to a new table.")
            return files

        written: Files = []
        with progress(f"writing {self._place}", len(self._version.rows)) as advance:
            for files in ordered_map(write, bin_pack_record_batches(batches, self._own_size or size)):
                written += files
                advance(sum(file.record_count for file in files))
        return written
