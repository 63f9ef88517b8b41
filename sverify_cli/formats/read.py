"""Reading rows from anything a user can hand over."""

import os
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.arrow_grid import read_arrow, read_parquet, typed_grid
from sverify_cli.formats.cells import Grid
from sverify_cli.formats.columns import Target
from sverify_cli.formats.conversion import Conversion
from sverify_cli.formats.csv_dialect import Dialect
from sverify_cli.formats.csv_grid import CsvBody, read_csv
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.json_grid import read_json
from sverify_cli.formats.options import InputFormat, ReadOptions
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.stream import Stream

FilePath = str | os.PathLike[str]


def read_grid(delivery: Delivery, kind: InputFormat, options: ReadOptions, expected: Sequence[str]) -> Grid:
    if kind == "parquet":
        return read_parquet(delivery)
    if kind == "arrow":
        return read_arrow(delivery)
    if kind == "xlsx":
        from sverify_cli.formats.xlsx_grid import read_xlsx

        return read_xlsx(delivery, options, expected)
    if kind in ("json", "jsonl"):
        return read_json(delivery, options, expected, is_lines=kind == "jsonl")
    return read_csv(delivery, options, "\t" if kind == "tsv" else ",", expected)


def read_rows(delivery: Delivery, target: Target, options: ReadOptions) -> Conversion:
    return Conversion(read_grid(delivery, delivery.recognise(options), options, target.names), target, options)


def load(grid: Grid, target: Target, options: ReadOptions) -> MemoryBag:
    return Conversion(grid, target, options).feed(Stream.loaded)


def load_table(table: pa.Table, label: str, target: Target) -> MemoryBag:
    return load(typed_grid(label, table.schema, table.to_batches, table.num_rows), target, ReadOptions())


def load_line(line: str, label: str, target: Target, options: ReadOptions) -> MemoryBag:
    """One row, typed as a line of CSV in the table's column order."""
    options = replace(options, habits={})
    with Delivery.of_bytes(f"{label} {line!r:.80}", os.fsencode(line) + b"\n") as delivery:
        rows = load(
            CsvBody(delivery, Dialect(options.delimiter or ",", target.names, 0), options).grid(), target, options
        )
    if len(rows) != 1:
        raise UnreadableInput(
            f"{label} {line!r:.80} is not one row. Give one line of CSV, and repeat the option for more."
        )
    return rows
