"""An Iceberg table through the optional `pyiceberg` package: its catalog, its record and its rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa
import pyiceberg.io.pyarrow as arrow_io
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, NotInstalledError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO
from pyiceberg.table import FileScanTask, StaticTable, Table
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.utils.config import Config

from sverify_cli.connectors.iceberg.metadata import metadata_text, record_in
from sverify_cli.connectors.lake import library_errors
from sverify_cli.contracts.record import Found
from sverify_cli.errors import NotFound, UnreadableInput, UsageError
from sverify_cli.locations.location import CatalogTable, Location, Snapshot
from sverify_cli.locations.s3 import Bucket
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import plain_schema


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
def opened(place: CatalogTable) -> Iterator[tuple[Catalog, Table | None]]:
    """The catalog, and the table if there is one."""
    with library_errors(UnreadableInput, f"cannot open {place}"), _catalog(place.catalog) as catalog:
        try:
            table = catalog.load_table(place.identifier)
        except (NoSuchTableError, NoSuchNamespaceError):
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
    except NotInstalledError as error:
        raise UsageError(f"the catalog {name!r} needs another package.", "missing-extra", hint=str(error)) from None


def table_at(place: Location) -> Table:
    """In a catalog, or else by its metadata file. Its other files are wherever that says that they are."""
    if isinstance(place, CatalogTable):
        with opened(place) as (_, table):
            if table is None:
                raise NotFound(f"there is no table {place}.", "no-location", hint="Check its namespace and its name.")
            return table
    with library_errors(UnreadableInput, f"cannot open the Iceberg table {place}"):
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
    with library_errors(UnreadableInput, what):
        files, layout = list(table.scan().plan_files()), plain_schema(table.schema().as_arrow())

    def batches() -> Iterator[pa.RecordBatch]:
        with library_errors(UnreadableInput, what):
            yield from rows_in(files, table.metadata, table.io).batches

    version = f"snapshot {current.snapshot_id}" if (current := table.current_snapshot()) else "no snapshot"
    return Snapshot(place, version, lambda: Stream(layout, batches()), sum(each.file.record_count for each in files))


def rows_in(files: Iterable[FileScanTask], metadata: TableMetadata, io: FileIO) -> Stream:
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
