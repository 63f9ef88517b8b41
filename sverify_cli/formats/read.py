"""Reading rows from anything a user can hand over."""

import os
from dataclasses import replace

import pyarrow as pa

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.arrow import typed_grid
from sverify_cli.formats.combined import combined_grid
from sverify_cli.formats.csv.dialect import Dialect, asked_syntax
from sverify_cli.formats.csv.read import CsvBody
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.header import Header
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.reshaping import renamed
from sverify_cli.formats.target import Target
from sverify_cli.formats.text import TextFile
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.seekable import spooled
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.stream import Stream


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
    file = TextFile(f"{label} {line!r:.80}", spooled([os.fsencode(line) + b"\n"]), findings)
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
