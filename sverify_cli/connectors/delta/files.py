"""Finding deleted rows in a Delta table's data files. Rows are matched by hash, copy for copy, as everywhere."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.arrow import unless_broken
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.locations.seekable import SeekableFile, seekable
from sverify_cli.rows.bag import Bag, Columns
from sverify_cli.rows.buffers import with_leaves
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, plain_array
from sverify_cli.rows.types import plain_type
from sverify_cli.values.cast import padded_cast

_MOST_ROWS_COMPARED = 10_000


@dataclass(frozen=True)
class DataFile:
    """What the log says of a file."""

    path: str
    size: int
    least: Mapping[str, pa.Scalar]
    greatest: Mapping[str, pa.Scalar]
    """By column. They stay in Arrow, as Python has no dates before the year 1."""

    @classmethod
    def all_of(cls, table: DeltaTable) -> list[Self]:
        actions = pa.table(table.get_add_actions())
        unknown = pa.repeat(pa.scalar({}), len(actions))
        ends = (actions[end] if end in actions.column_names else unknown for end in ("min", "max"))
        return list(map(cls, actions["path"].to_pylist(), actions["size_bytes"].to_pylist(), *ends))

    def seems_to_hold_any(self, rows: pa.Table) -> bool:
        """Only a guess: writers cut long texts short in their statistics."""
        for is_inside, ends in ((pc.greater_equal, self.least), (pc.less_equal, self.greatest)):
            for name in set(ends).intersection(rows.column_names):
                rows = rows.filter(is_inside(rows[name], ends[name]).fill_null(True))
        return bool(rows.num_rows)


def lacks_files(table: DeltaTable, place: TreeLocation) -> bool:
    """Whether the log names a file that is gone. Only the top level is listed, which is where we write."""
    paths = {file.path for file in DataFile.all_of(table) if not set(file.path) & set("/%")}
    return bool(paths - set(place.names()))


class Removal:
    """A search for the rows to delete, which stops when it has them all. Statistics only say where to look first."""

    def __init__(self, place: TreeLocation, files: list[DataFile], deletes: Bag) -> None:
        self._place, self._schema = place, deletes.schema
        kinds = (pa.types.is_integer, pa.types.is_date, pa.types.is_string)
        ordered = [field.name for field in deletes.schema if any(is_kind(field.type) for is_kind in kinds)]
        sample = deletes.head(_MOST_ROWS_COMPARED).table().select(ordered)
        self._files = sorted(files, key=lambda file: not file.seems_to_hold_any(sample))
        self.missing = deletes.index
        """The rows that have not been found so far."""
        self.touched: list[DataFile] = []

    def survivors(self) -> Iterator[pa.RecordBatch]:
        """Search, and yield the other rows of each file that holds a deleted one. A bad file ends the search."""
        for file in self._files:
            if not self.missing:
                return
            if (rows := _FileRows.if_intact(self._place / file.path, self._schema)) is None:
                return
            deleted, found = rows.index.matched(self.missing)
            if found.any():
                self.missing = HashIndex(self.missing.hashes[~found], self.missing.positions[~found])
                self.touched.append(file)
                yield from rows.batches_at(rows.index.rows(~deleted))


class _FileRows(Bag):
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
