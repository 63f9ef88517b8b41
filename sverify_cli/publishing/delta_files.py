"""Finding deleted rows in a Delta table's data files. Rows are matched by hash, copy for copy, as everywhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from sverify_cli.locations.location import Location, TreeLocation
from sverify_cli.locations.seekable import SeekableFile, seekable
from sverify_cli.rows.bag import Bag, Columns
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, plain_array
from sverify_cli.rows.misfit import Misfit
from sverify_cli.rows.nested import with_leaves
from sverify_cli.rows.types import plain_type
from sverify_cli.values.cast import padded_cast

_MOST_ROWS_COMPARED = 10_000


@dataclass(frozen=True)
class DataFile:
    """What the log says of a file."""

    path: str
    size: int
    ranges: dict[str, tuple[Any, Any]]
    """The least and the greatest value, of the columns for which they are known."""

    @classmethod
    def all_of(cls, table: DeltaTable) -> list[Self]:
        files = []
        for action in pa.table(table.get_add_actions()).to_pylist():
            least, greatest = action.get("min") or {}, action.get("max") or {}
            ranges = {name: (value, greatest.get(name)) for name, value in least.items()}
            known = {name: ends for name, ends in ranges.items() if None not in ends}
            files.append(cls(action["path"], action["size_bytes"], known))
        return files

    def seems_to_hold_any(self, rows: pa.Table) -> bool:
        """Only a guess: writers cut long texts short in their statistics."""
        for name in self.ranges.keys() & rows.column_names:
            least, greatest = self.ranges[name]
            inside = pc.and_(pc.greater_equal(rows[name], least), pc.less_equal(rows[name], greatest))
            rows = rows.filter(inside.fill_null(True))
        return bool(rows.num_rows)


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
        """Search, and yield the other rows of each file that holds a deleted one."""
        for file in self._files:
            if not self.missing:
                return
            rows = _FileRows(self._place / file.path, self._schema)
            try:
                deleted, found = rows.index.matched(self.missing)
            except Misfit:  # A file that we cannot read exactly is never rewritten.
                continue
            if found.any():
                self.missing = HashIndex(self.missing.hashes[~found], self.missing.positions[~found])
                self.touched.append(file)
                yield from rows.batches_at(rows.index.rows(~deleted))


class _FileRows(Bag):
    def __init__(self, location: Location, schema: pa.Schema) -> None:
        source = SeekableFile(location.label, seekable(location)).as_arrow_file()
        # A file that Spark compacted has INT96 timestamps, which overflow if they are read as nanoseconds.
        self._file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
        super().__init__(schema, self._file.metadata.num_rows)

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
