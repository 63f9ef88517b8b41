"""Parquet, Arrow IPC, lake tables and tables in memory: rows that bring their own types."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, numbered_blocks, renamed, require_few_columns
from sverify_cli.formats.options import WriteOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.location import Snapshot
from sverify_cli.locations.seekable import unless_broken
from sverify_cli.rows.bag import Stream
from sverify_cli.rows.layout import (
    BATCH_BYTES,
    BATCH_ROWS,
    all_laid_out,
    bounded,
    plain_batch,
    regrouped,
    with_categories,
)
from sverify_cli.rows.types import ConversionError, checked_cast, leaf_types, plain_schema, require_distinct_names
from sverify_cli.values.cells import Cells

if TYPE_CHECKING:
    import pyarrow.parquet as pq

_MONTHS_IN = {"M": 1, "Q-DEC": 3, "Y-DEC": 12, "A-DEC": 12}
PERIODS_WITH_DAYS = ("D", *_MONTHS_IN)
_OUR_METADATA = b"sverify."
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_parquet(source: TextFile, naming: Naming) -> Grid:
    with unless_broken(source.label, "Parquet"):
        file = _open_parquet(source)
        layout, extent, index = file.schema_arrow, file.metadata.num_rows, _range_index(file)
        size = sum(file.metadata.row_group(number).total_byte_size for number in range(file.num_row_groups))
        batch_rows = max(1, min(BATCH_ROWS // 2, 4 * BATCH_BYTES * extent // max(size, 1)))

    def batches() -> Iterator[pa.RecordBatch]:
        with unless_broken(source.label, "Parquet"):
            rows = 0
            for batch in file.iter_batches(batch_rows):
                batch.validate(full=True)
                for name, values in index.items():
                    batch = batch.append_column(
                        name, pa.array(values.start + values.step * np.arange(rows, rows + len(batch)))
                    )
                yield batch
                rows += batch.num_rows
            if rows != extent:
                raise ValueError(f"it has {rows} rows and claims {extent}")

    for name in index:
        # The metadata goes, or pandas would number the rows anew in whatever order they come to have.
        metadata = {key: value for key, value in layout.metadata.items() if key != b"pandas"}
        layout = layout.append(pa.field(name, pa.int64())).with_metadata(metadata)
    return _by_position(typed_grid(source.label, layout, batches, extent), naming, source.findings)


def read_arrow(source: TextFile, naming: Naming) -> Grid:
    is_file = source.read(0, 6) == b"ARROW1"

    def opened() -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source.as_arrow_file())

    def batches() -> Iterator[pa.RecordBatch]:
        with unless_broken(source.label, "Arrow"):
            reader = opened()
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
                batch.validate(full=True)
                yield batch

    with unless_broken(source.label, "Arrow"):
        layout = opened().schema
        # pyarrow takes a stream that stops between two batches for a whole one.
        if not is_file and source.read(source.size - 8, 8) != _END_OF_STREAM:
            raise ValueError("the stream has no end marker")
        extent = opened().count_rows() if is_file else 0
    return _by_position(typed_grid(source.label, layout, batches, extent), naming, source.findings)


def snapshot_grid(snapshot: Snapshot, naming: Naming, findings: Findings) -> Grid:
    layout, extent = snapshot.stream().layout, snapshot.estimated_rows
    return _by_position(typed_grid(snapshot.label, layout, lambda: snapshot.stream().batches, extent), naming, findings)


def _by_position(grid: Grid, naming: Naming, findings: Findings) -> Grid:
    names = naming.in_place_of(grid.names, grid.label, findings)
    return renamed(grid, {old: new for old, new in zip(grid.names, names, strict=False) if new}) if names else grid


def typed_grid(label: str, layout: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]], extent: int) -> Grid:
    with unless_broken(label, "Parquet or Arrow"):
        require_few_columns(len(layout), label)
        require_distinct_names(layout.names, label)
        schema = plain_schema(layout)
        if any(map(pa.types.is_dictionary, layout.types)):
            layout = with_categories(layout, next(iter(batches()), None))

    def cells(batch: pa.RecordBatch) -> dict[str, Cells]:
        return dict(zip(schema.names, map(Cells, plain_batch(batch, schema).columns), strict=True))

    return Grid(label, schema.names, lambda: numbered_blocks(label, bounded(batches()), cells), extent, layout)


def write_parquet(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    import pyarrow.parquet as pq

    layout = _with_footer(rows.layout, options.footer)
    writer = pq.ParquetWriter(sink, layout)
    try:
        for group in regrouped(all_laid_out(rows.batches, layout)):
            writer.write_table(group)
    except BaseException:
        writer.is_open = False  # Closing would add the footer that makes half a table look whole.
        raise
    writer.close()


def write_arrow(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    layout = _with_footer(rows.layout, {})
    batches = all_laid_out(rows.batches, layout)
    if any(pa.types.is_dictionary(leaf) for kind in layout.types for leaf in leaf_types(kind)):
        # The file format allows one dictionary per column.
        batches = pa.Table.from_batches(batches, layout).unify_dictionaries().to_batches()
    writer = pa.ipc.new_file(sink, layout)
    for batch in batches:
        writer.write_batch(batch)
    writer.close()


def _with_footer(layout: pa.Schema, footer: Mapping[str, str]) -> pa.Schema:
    """A contract that came in with a file says nothing of the rows that go out."""
    metadata = {name: value for name, value in (layout.metadata or {}).items() if not name.startswith(_OUR_METADATA)}
    return layout.with_metadata(metadata | dict(footer))


def _open_parquet(file: TextFile) -> "pq.ParquetFile":
    """Spark's INT96 timestamps are read in nanoseconds, unless one lies beyond those, as 9999-12-31 does."""
    import pyarrow.parquet as pq

    opened = partial(pq.ParquetFile, file.as_arrow_file(), pre_buffer=False, page_checksum_verification=True)
    if not (paths := _int96_columns(fine := opened())):
        return fine
    coarse = opened(coerce_int96_timestamp_unit="us")
    overflows = has_nanoseconds = False
    for nanos, micros in zip(fine.iter_batches(columns=paths), coarse.iter_batches(columns=paths), strict=True):
        has_nanoseconds |= not micros.cast(nanos.schema, safe=False).equals(nanos)  # Both overflow alike.
        try:
            micros.cast(nanos.schema)
        except pa.ArrowInvalid:
            overflows = True
    if overflows and has_nanoseconds:
        problem = "has timestamps with nanoseconds, and others outside the years 1678 to 2261: no type holds both"
        raise UnreadableInput(f"{file.label} {problem}.", hint="Write it with microseconds.")
    return coarse if overflows else fine


def has_quirks(file: "pq.ParquetFile") -> bool:
    """Whether Spark or pandas has put something into it that a plain reader gets wrong."""
    layout = file.schema_arrow
    return bool(_int96_columns(file) or _range_index(file) or any(map(period_of, layout)))


def _int96_columns(file: "pq.ParquetFile") -> list[str]:
    columns = map(file.schema.column, range(file.metadata.num_columns))
    return [column.path for column in columns if column.physical_type == "INT96"]


def _range_index(file: "pq.ParquetFile") -> dict[str, range]:
    """pandas keeps an evenly rising index as three numbers in the metadata, even if it has a name."""
    try:
        (index,) = json.loads(file.schema_arrow.metadata[b"pandas"])["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except (KeyError, TypeError, ValueError):
        return {}
    # Another tool may have filtered the rows and kept the metadata.
    is_new = isinstance(name, str) and name not in ("", *file.schema_arrow.names)
    return {name: values} if is_new and len(values) == file.metadata.num_rows else {}


def period_of(field: pa.Field) -> str | None:
    """The frequency of a column of pandas periods, which holds counts since 1970."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period" or field.type != pa.int64():
        return None
    settings: bytes = metadata.get(b"ARROW:extension:metadata", b"")
    return settings.decode(errors="replace").rpartition(":")[2].strip(' "}')


def first_days(counts: pa.Array, frequency: str) -> pa.Array:
    if counts.type != pa.int64():
        raise ConversionError
    counts = pc.if_else(pc.equal(counts, np.iinfo(np.int64).min), None, counts)  # NaT
    if frequency != "D":
        months = (counts.fill_null(0).to_numpy() * _MONTHS_IN[frequency]).astype("datetime64[M]")
        counts = pc.if_else(counts.is_valid(), months.astype("datetime64[D]").astype(np.int64), None)
    return checked_cast(counts, pa.int32()).view(pa.date32())
