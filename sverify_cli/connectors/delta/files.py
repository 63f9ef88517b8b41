"""A Delta table's data files, and their rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from sverify_cli.connectors.lake import DataFile
from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.arrow import unless_broken
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.locations.seekable import SeekableFile, seekable
from sverify_cli.rows.bag import Bag, Columns
from sverify_cli.rows.buffers import with_leaves
from sverify_cli.rows.layout import bounded, plain_array
from sverify_cli.rows.types import plain_type
from sverify_cli.values.cast import padded_cast


def data_files(table: DeltaTable) -> list[DataFile]:
    actions = pa.table(table.get_add_actions())
    unknown = pa.repeat(pa.scalar({}), len(actions))
    ends = (actions[end] if end in actions.column_names else unknown for end in ("min", "max"))
    return list(map(DataFile, actions["path"].to_pylist(), actions["size_bytes"].to_pylist(), *ends))


def lacks_files(table: DeltaTable, place: TreeLocation) -> bool:
    """Whether the log names a file that is gone. Only the top level is listed, which is where we write."""
    paths = {file.path for file in data_files(table) if not set(file.path) & set("/%")}
    return bool(paths - set(place.names()))


class FileRows(Bag):
    def __init__(self, source: pa.NativeFile, schema: pa.Schema) -> None:
        # A file that Spark compacted has INT96 timestamps, which overflow if they are read as nanoseconds.
        self._file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
        super().__init__(schema, self._file.metadata.num_rows)

    @classmethod
    def if_intact(cls, location: Location, schema: pa.Schema) -> Self | None:
        """None if the file is gone or its rows cannot be read exactly. A failed download is an error."""
        try:
            source = SeekableFile(location.label, seekable(location)).as_arrow_file()
        except Absent:
            return None
        with suppress(UnreadableInput), unless_broken(location.label, "Parquet"):
            rows = cls(source, schema)
            return rows if len(rows.index) == len(rows) else None
        return None

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        kind = pa.struct(self.schema)
        for batch in bounded(self._file.iter_batches()):
            # Delta matches fields by name, and one that was added after the file was written is NULL in it.
            rows = batch.to_struct_array()
            rows = plain_array(rows, _without_zones(plain_type(rows.type)))
            rows = plain_array(padded_cast(rows, _without_zones(kind)), kind)
            yield pa.RecordBatch.from_struct_array(rows).select(columns or self.schema.names)


def _without_zones(kind: pa.DataType) -> pa.DataType:
    """The table's schema says which timestamps are instants. INT96 does not."""
    return with_leaves(kind, lambda leaf: pa.timestamp(leaf.unit) if pa.types.is_timestamp(leaf) else leaf)
