"""Parquet, Arrow IPC, lake tables and tables in memory: rows that bring their own types."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import pyarrow as pa

from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, numbered_blocks, renamed, require_few_columns
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import WriteOptions
from sverify_cli.formats.parquet_quirks import RangeIndex, open_parquet
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.location import Snapshot
from sverify_cli.rows.buffers import leaf_types
from sverify_cli.rows.layout import (
    BATCH_BYTES,
    BATCH_ROWS,
    all_laid_out,
    bounded,
    plain_batch,
    regrouped,
    with_categories,
)
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import ConversionError, plain_schema, require_distinct_names
from sverify_cli.values.cells import Cells

_OUR_METADATA = b"sverify."
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_parquet(source: TextFile, naming: Naming) -> Grid:
    with unless_broken(source.label, "Parquet"):
        file = open_parquet(source)
        layout, extent = file.schema_arrow, file.metadata.num_rows
        index = RangeIndex.of(layout, extent)
        size = sum(file.metadata.row_group(number).total_byte_size for number in range(file.num_row_groups))
        batch_rows = max(1, min(BATCH_ROWS // 2, 4 * BATCH_BYTES * extent // max(size, 1)))

    def batches() -> Iterator[pa.RecordBatch]:
        with unless_broken(source.label, "Parquet"):
            rows = 0
            for batch in file.iter_batches(batch_rows):
                batch.validate(full=True)
                yield batch.append_column(index.name, index.column(rows, batch.num_rows)) if index else batch
                rows += batch.num_rows
            if rows != extent:
                raise ValueError(f"it has {rows} rows and claims {extent}")

    grid = typed_grid(source.label, index.added_to(layout) if index else layout, batches, extent)
    return _by_position(replace(grid, optional=[index.name] if index else ()), naming, source.findings)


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
    return (
        grid if names is None else renamed(grid, {old: new for old, new in zip(grid.names, names, strict=False) if new})
    )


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


@contextmanager
def unless_broken(label: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (SverifyError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, ConversionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UnreadableInput(
            f"{label} is cut off, damaged or not {kind} ({reason}).", hint="Fetch it again."
        ) from None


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
