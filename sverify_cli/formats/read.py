"""Reading rows from anything a user can hand over."""

import os
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.arrow import typed_grid
from sverify_cli.formats.columns import Target
from sverify_cli.formats.csv.dialect import Dialect
from sverify_cli.formats.csv.read import CsvBody
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.stream import Stream


def read_grid(delivery: Delivery, options: ReadOptions, expected: Sequence[str]) -> Grid:
    grid: Grid = delivery.recognise(options).read(delivery, options, expected)
    return grid


def read_rows(delivery: Delivery, target: Target, options: ReadOptions) -> TypedRows:
    return TypedRows(read_grid(delivery, options, target.names), target, options)


def load(grid: Grid, target: Target, options: ReadOptions) -> MemoryBag:
    return TypedRows(grid, target, options).feed(Stream.loaded)


def load_table(table: pa.Table, label: str, target: Target) -> MemoryBag:
    return load(typed_grid(label, table.schema, table.to_batches, table.num_rows), target, ReadOptions())


def load_line(line: str, label: str, target: Target, options: ReadOptions) -> MemoryBag:
    """One row, typed as a line of CSV in the table's column order."""
    options = replace(options, habits={})
    with TextFile.of_bytes(f"{label} {line!r:.80}", os.fsencode(line) + b"\n") as delivery:
        rows = load(
            CsvBody(delivery, Dialect(options.delimiter or ",", target.names, 0), options).grid(), target, options
        )
    if len(rows) != 1:
        raise UnreadableInput(
            f"{label} {line!r:.80} is not one row. Give one line of CSV, and repeat the option for more."
        )
    return rows
