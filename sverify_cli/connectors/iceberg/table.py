"""An Iceberg table through the optional `pyiceberg` package: its record, its rows, and publishing to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyiceberg.io.pyarrow as arrow_io
from pyiceberg import exceptions, manifest
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, StaticTable, Table, TableProperties, Transaction
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.utils.config import Config

from sverify_cli.connectors import lake
from sverify_cli.connectors.iceberg.metadata import metadata_text, record_in, summary_of
from sverify_cli.connectors.publication import Decision, LakePublication, Mode, VersionToPublish
from sverify_cli.contracts.record import FOOTER_KEY, Found
from sverify_cli.errors import NotFound, Refused, SverifyError, UnreadableInput, UsageError
from sverify_cli.events import committed, progress
from sverify_cli.locations.location import CatalogTable, Location, Snapshot
from sverify_cli.locations.s3 import Bucket
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, Stream, held
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import plain_schema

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


class _ExactProjection(arrow_io.ArrowProjectionVisitor):
    """pyiceberg's own makes an empty list or map of a NULL one that would hold structs, in reading and in writing."""

    def list(self, list_type: Any, list_array: Any, value_array: Any) -> Any:
        if not isinstance(list_array, pa.ListArray | pa.LargeListArray) or value_array is None:
            return super().list(list_type, list_array, value_array)
        field, values = self._projected(list_type.element_field, value_array)
        kind = pa.list_(field) if isinstance(list_array, pa.ListArray) else pa.large_list(field)
        return _with_elements(list_array, kind, values)

    def map(self, map_type: Any, map_array: Any, key_result: Any, value_result: Any) -> Any:
        if not isinstance(map_array, pa.MapArray) or key_result is None or value_result is None:
            return None
        key, keys = self._projected(map_type.key_field, key_result)
        item, items = self._projected(map_type.value_field, value_result)
        entries = pa.StructArray.from_arrays([keys, items], fields=[key, item])
        return _with_elements(map_array, pa.map_(key, item), entries)

    def _projected(self, field: Any, values: pa.Array) -> tuple[pa.Field, pa.Array]:
        values = self._cast_if_needed(field, values)
        return self._construct_field(field, values.type), values


def _with_elements(array: pa.Array, kind: pa.DataType, values: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(kind, len(array), array.buffers()[:2], -1, array.offset, [values])


arrow_io.ArrowProjectionVisitor = _ExactProjection  # type: ignore[misc]  # pyiceberg takes no other as an argument.


@contextmanager
def _opened(place: CatalogTable) -> Iterator[tuple[Catalog, Table | None]]:
    """The catalog, and the table if there is one."""
    with lake.library_errors(UnreadableInput, f"cannot open {place}"), _catalog(place.catalog) as catalog:
        try:
            table = catalog.load_table(place.identifier)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            table = None
        yield catalog, table


def _catalog(name: str) -> Catalog:
    # Left to itself, pyiceberg reads its configuration only when it is imported.
    settings: Any = Config().get_catalog_config(name)
    if not settings:
        hint = f"Describe it in ~/.pyiceberg.yaml, or set PYICEBERG_CATALOG__{name.upper().replace('-', '_')}__URI."
        raise NotFound(f"pyiceberg knows no catalog {name!r}.", "no-catalog", hint=hint)
    try:
        return load_catalog(name, **settings)
    except exceptions.NotInstalledError as error:
        raise UsageError(f"the catalog {name!r} needs another package.", "missing-extra", hint=str(error)) from None


def table_at(place: Location) -> Table:
    """In a catalog, or else by its metadata file. Its other files are wherever that says that they are."""
    if isinstance(place, CatalogTable):
        with _opened(place) as (_, table):
            if table is None:
                raise NotFound(f"there is no table {place}.", "no-location", hint="Check its namespace and its name.")
            return table
    with lake.library_errors(UnreadableInput, f"cannot open the Iceberg table {place}"):
        metadata = TableMetadataUtil.parse_raw(metadata_text(place).decode())
    # `StaticTable.from_metadata` would let the table's properties name code to load, and a host to send keys to.
    files = arrow_io.PyArrowFileIO()
    files.fs_by_scheme = cache(lambda *place: arrow_io.PyArrowFileIO(_file_settings(*place)).fs_by_scheme(*place))
    return StaticTable(("table",), metadata, place.label, files, NoopCatalog("none"))


def record(place: CatalogTable, table: Table | None = None) -> Found:
    table = table or table_at(place)
    return record_in(table.metadata.model_dump(mode="json"), place.label, table.metadata_location)


def snapshot(place: Location, metadata: Location) -> Snapshot:
    """pyiceberg refuses by name what it cannot apply: equality deletes, Avro data files and some types."""
    table, what = table_at(metadata), f"cannot read the rows of the Iceberg table {place}"
    with lake.library_errors(UnreadableInput, what):
        files, layout = list(table.scan().plan_files()), plain_schema(table.schema().as_arrow())

    def batches() -> Iterator[pa.RecordBatch]:
        with lake.library_errors(UnreadableInput, what):
            yield from _rows_in(files, table.metadata, table.io).batches

    version = f"snapshot {current.snapshot_id}" if (current := table.current_snapshot()) else "no snapshot"
    return Snapshot(place, version, lambda: Stream(layout, batches()), sum(each.file.record_count for each in files))


def _rows_in(files: Iterable[FileScanTask], metadata: TableMetadata, io: FileIO) -> Stream:
    """A batch at a time. pyiceberg's public readers load all files at once, however slowly the rows are taken."""
    scan, layout = arrow_io.ArrowScan(metadata, io, metadata.schema(), AlwaysTrue()), metadata.schema().as_arrow()

    def batches() -> Iterator[pa.RecordBatch]:
        for file in files:
            deletes = arrow_io._read_all_delete_files(io, [file])
            for batch in scan._record_batches_from_scan_tasks_and_deletes([file], deletes):
                yield batch.cast(layout)

    return Stream.of_arrow(layout, batches())


def _file_settings(scheme: str, bucket: str) -> dict[str, str]:
    """Each file may be anywhere. Left to itself, pyiceberg would look for it at Amazon, Google or a Hadoop cluster."""
    if scheme == "file":
        return {}
    if scheme not in ("s3", "s3a", "s3n"):
        raise ValueError(f"it has files at {scheme}://, and only local files and s3:// can be read")
    access = Bucket(bucket).access()
    settings = {
        "s3.endpoint": access.endpoint,
        "s3.region": access.region,
        "s3.access-key-id": access.key_id,
        "s3.secret-access-key": access.secret,
        "s3.session-token": access.token,
    }
    return {name: value for name, value in settings.items() if value}


def publish(version: VersionToPublish, place: CatalogTable) -> LakePublication:
    """Exactly once: columns, rows and contract are one commit.

    We decide from the contract in the table, and commit without retries on the very snapshot that we inspected, so a
    racing writer makes the commit fail instead of doubling rows.
    """
    with _opened(place) as (catalog, table):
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
        with update.overwrite() if removed else update.fast_append() as new:
            for file in removed:
                new.delete_data_file(file)
            for file in added:
                new.append_data_file(file)
        try:
            transaction.set_properties({FOOTER_KEY: contract.to_json()}).commit_transaction()
        except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
            # The new files stay: a request that was sent twice may have met our own commit.
            raise lake.lost_race(self._place) from None
        committed(f"{version} in {self._place}")
        mode: Mode = "overwrite" if change is None or removed else "append"
        written = sum(file.record_count for file in added)
        return LakePublication.of(version, mode, written, [], snapshot_id=str(new.snapshot_id))

    def _set_columns(self) -> bool:
        """A column that keeps its name and type keeps its id. Says whether all of the table's do."""
        transaction, as_arrow = self._transaction, partial(arrow_io.schema_to_pyarrow, include_field_ids=False)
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
            return held(_rows_in([self._tasks[file.path]], self._metadata, self._io))
        raise lake.Damaged(f"{file.path} is gone or cannot be read.")

    def _written(self, batches: Iterable[pa.RecordBatch], size: int) -> Files:
        def write(group: list[pa.RecordBatch]) -> Files:
            rows = pa.Table.from_batches(group)
            files = list(arrow_io._dataframe_to_data_files(self._metadata, rows, self._io)) if rows.num_rows else []
            if sum(file.record_count for file in files) != rows.num_rows:
                problem = f"pyiceberg finds no partition of {self._place} for some rows, as for a NaN."
                raise Refused(problem, "iceberg-cannot-hold", hint="Publish to a new table.")
            return files

        written: Files = []
        with progress(f"writing {self._place}", len(self._version.rows)) as advance:
            for files in ordered_map(write, arrow_io.bin_pack_record_batches(batches, self._own_size or size)):
                written += files
                advance(sum(file.record_count for file in files))
        return written
