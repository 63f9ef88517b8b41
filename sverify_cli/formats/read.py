"""Reading rows from anything a user can hand over: once, or as a bag for work that reads them again."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sverify_cli.errors import Refused, UnreadableInput, listed
from sverify_cli.formats.arrow import typed_grid, unless_broken
from sverify_cli.formats.combined import combined_grid
from sverify_cli.formats.csv.dialect import Dialect, asked_syntax
from sverify_cli.formats.csv.read import CsvBody
from sverify_cli.formats.delivery import Delivery, InputFile
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, renamed
from sverify_cli.formats.header import Header
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.parquet_quirks import RangeIndex, int96_columns, period_of
from sverify_cli.formats.target import Target
from sverify_cli.formats.text import TextFile
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations import seekable
from sverify_cli.locations.location import Location
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.rows.stream import Stream, spooled
from sverify_cli.rows.types import find_column, plain_schema, require_columns
from sverify_cli.values.cells import Cells


def read_grid(delivery: Delivery, target: Target, options: ReadOptions) -> Grid:
    delivery.check_rejects(options)
    return named(combined_grid(delivery, target, options), target)


def named(grid: Grid, target: Target) -> Grid:
    """JSON with no rows has no names either, and takes the table's."""
    if not grid.names and not target.names:
        raise UnreadableInput(
            f"{grid.label} has no rows, so it names no columns.", hint="Start from a file that has some."
        )
    return grid if grid.names else replace(grid, names=target.names)


def read_rows(delivery: Delivery, target: Target, options: ReadOptions) -> TypedRows:
    return TypedRows(read_grid(delivery, target, options), target, options, delivery.findings)


def table_rows(table: pa.Table, label: str, target: Target, options: ReadOptions, findings: Findings) -> TypedRows:
    grid = typed_grid(label, table.schema, table.to_batches, table.num_rows)
    return TypedRows(renamed(grid, Naming(options, target.names).changed(grid.names)), target, options, findings)


def load(grid: Grid, target: Target, options: ReadOptions, findings: Findings) -> MemoryBag:
    return TypedRows(grid, target, options, findings).feed(Stream.loaded)


def load_line(line: str, label: str, target: Target, options: ReadOptions, findings: Findings) -> MemoryBag:
    """One row, typed as a line of CSV in the table's column order."""
    usual = {
        name: options.remembered[name] for name in ("money", "percent", "currencies") if name in options.remembered
    }
    if len(orders := set(options.remembered.get("date_orders", {}).values())) == 1:
        usual["date_orders"] = {options.delimiter or ",": orders.pop()}
    options = replace(
        options, remembered=usual, rejects=None, max_rejects=None, escape=options.escape or "none", comment=""
    )
    file = TextFile(f"{label} {line!r:.80}", seekable.spooled([os.fsencode(line) + b"\n"]), findings)
    syntax = replace(asked_syntax(file, options), delimiter=options.delimiter or ",")
    for fields, *_ in syntax.leading_records(file.read(0, file.size), 0):
        if len(fields) < len(target.names) and not options.pad_short_rows:
            by_key = " To delete by key alone, give --delete a file of keys." if label == "--delete-row" else ""
            raise file.fault(
                0,
                f"{len(fields)} field(s) where there are {len(target.names)} column(s)",
                f"Give a value for each of {listed(target.names)}.{by_key}",
            )
    grid = CsvBody(file, Dialect(syntax, Header(target.names, None), 0), options, file.size).grid()
    if len(rows := load(grid, target, options, findings)) != 1:
        raise UnreadableInput(
            f"{label} {line!r:.80} is not one row.", hint="Give one line of CSV, and repeat the option for more."
        )
    return rows


def file_bag(location: Location, options: ReadOptions, text_columns: Sequence[str] = ()) -> Bag:
    """Those of `text_columns` that the file has as text stay text, whatever they look like."""
    delivery = Delivery([location])
    with delivery.findings.reading(options):
        file = None if any(part.partition for part in delivery.parts) else delivery.only_file
        if file and file.recognise(options).name == "parquet" and not options.reshapes and _is_plain(file):
            delivery.require_whole(options.accept)
            return _ForeignParquet(file)
        grid = read_grid(delivery, Target(), options)
        delivery.require_whole(options.accept)
        try:
            return _read(grid, options, delivery.findings, text_columns)
        except Refused as error:  # No write was turned down: the file could not be read.
            raise UnreadableInput(error.problem, error.code, hint=error.hint) from None


def _read(grid: Grid, options: ReadOptions, findings: Findings, text_columns: Sequence[str]) -> Bag:
    declared = [name for flag in (options.types, options.money, options.percent) for name in flag]
    own = require_columns(declared, grid.names, "--type") if text_columns else []
    found = (find_column(name, grid.names) for name in text_columns)
    texts = [name for name in found if name and name not in own and grid.field(name) is None]

    def read(names: Sequence[str]) -> Bag:
        as_text = replace(options, types={**dict.fromkeys(names, "string"), **options.types})
        return TypedRows(grid, Target(), as_text, findings).feed(spooled)

    if grid.delimiter is not None or not texts:
        return read(texts)
    # JSON and Excel tell a number from a string, and a number there is no text.
    first = [parse() for parse in islice(grid.blocks(), 1)]
    strings = [name for name in texts for block in first if _has_strings(block.columns[name].present)]
    rows = read(strings)
    dates = [name for name in texts if pa.types.is_temporal(rows.schema.field(name).type)]
    return read([*strings, *dates]) if dates else rows


def _has_strings(cells: Cells) -> bool:
    return cells.literal is None or bool(pc.and_not(cells.bare.is_valid(), cells.literal).true_count)


def _is_plain(source: InputFile) -> bool:
    """Whether its columns are what they seem, so that it can be read where it is."""
    with unless_broken(source.label, "Parquet"):
        file = pq.ParquetFile(source.as_arrow_file())
        layout = file.schema_arrow
        return not (int96_columns(file) or RangeIndex.of(layout, file.metadata.num_rows) or any(map(period_of, layout)))


class _ForeignParquet(ParquetBag):
    def __init__(self, given: InputFile) -> None:
        self._label = given.label
        source = given.as_arrow_file()
        with unless_broken(self._label, "Parquet"):
            file = pq.ParquetFile(source)
            super().__init__(source, plain_schema(file.schema_arrow), file.metadata.num_rows)

    def _scan(self, positions: Ints | None, columns: Columns) -> Iterator[pa.RecordBatch]:
        with unless_broken(self._label, "Parquet"):
            yield from super()._scan(positions, columns)
