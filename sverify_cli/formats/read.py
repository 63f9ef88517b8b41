"""Reading rows from anything a user can hand over: a delivery, a table, a typed line, or a file of changes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sverify_cli.errors import Refused, UnreadableInput, listed
from sverify_cli.formats.arrow import has_quirks, typed_grid
from sverify_cli.formats.csv.dialect import Dialect, asked_syntax
from sverify_cli.formats.csv.read import CsvBody
from sverify_cli.formats.delivery import Delivery, combined_grid
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, renamed
from sverify_cli.formats.header import Header
from sverify_cli.formats.options import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE, ReadOptions, require_free
from sverify_cli.formats.target import Naming, Target, columns_among
from sverify_cli.formats.text import TextFile
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations import seekable
from sverify_cli.locations.location import Location
from sverify_cli.locations.seekable import unless_broken
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, Stream, spooled
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.rows.types import find_column, plain_schema
from sverify_cli.values.cells import matches


def read_grid(delivery: Delivery, target: Target, options: ReadOptions) -> Grid:
    delivery.check_rejects(options)
    return _named(combined_grid(delivery, target, options), target)


def _named(grid: Grid, target: Target) -> Grid:
    """JSON with no rows has no names either, and takes the table's."""
    if not grid.names and not target.names:
        raise UnreadableInput(f"{grid.label} has no rows, so it names no columns.", hint="Start from one with rows.")
    return grid if grid.names else replace(grid, names=target.names)


def _renamed(grid: Grid, target: Target, options: ReadOptions) -> Grid:
    return renamed(grid, Naming(options, target.names).changed(grid.names))


def read_rows(delivery: Delivery, target: Target, options: ReadOptions) -> TypedRows:
    return TypedRows(read_grid(delivery, target, options), target, options, delivery.findings)


def table_rows(table: pa.Table, label: str, target: Target, options: ReadOptions, findings: Findings) -> TypedRows:
    grid = typed_grid(label, table.schema, table.to_batches, table.num_rows)
    return TypedRows(_renamed(grid, target, options), target, options, findings)


def load(grid: Grid, target: Target, options: ReadOptions, findings: Findings) -> MemoryBag:
    return TypedRows(grid, target, options, findings).feed(Stream.loaded)


def load_line(line: str, label: str, target: Target, options: ReadOptions, findings: Findings) -> MemoryBag:
    """One row, typed as a line of CSV in the table's column order."""
    usual = {name: each for name, each in options.remembered.items() if name in ("money", "percent", "currencies")}
    if len(orders := set(options.remembered.get("date_orders", {}).values())) == 1:
        usual["date_orders"] = {options.delimiter or ",": orders.pop()}
    escape = options.escape or "none"
    options = replace(options, remembered=usual, rejects=None, max_rejects=None, escape=escape, comment="")
    file = TextFile(f"{label} {line!r:.80}", seekable.spooled([os.fsencode(line) + b"\n"]), findings)
    syntax = replace(asked_syntax(file, options), delimiter=options.delimiter or ",")
    for fields, *_ in syntax.leading_records(file.read(0, file.size), 0):
        if len(fields) < len(target.names) and not options.pad_short_rows:
            by_key = " To delete by key alone, give --delete a file of keys." if label == "--delete-row" else ""
            problem = f"{len(fields)} field(s) where there are {len(target.names)} column(s)"
            raise file.fault(0, problem, f"Give a value for each of {listed(target.names)}.{by_key}")
    grid = CsvBody(file, Dialect(syntax, Header(target.names, None), 0), options, file.size, file.size).grid()
    if len(rows := load(grid, target, options, findings)) != 1:
        raise UnreadableInput(f"{file.label} is not one row.", hint="Give one line of CSV; the option repeats.")
    return rows


def file_bag(location: Location, options: ReadOptions, text_columns: Sequence[str] = ()) -> Bag:
    """Those of `text_columns` that the file has as text stay text, whatever they look like."""
    delivery = Delivery([location])
    with delivery.findings.reading(options):
        grid = read_grid(delivery, Target(), options)
        delivery.require_whole(options.accept)
        if (file := delivery.only_file) and file.recognise(options).name == "parquet":
            with unless_broken(file.label, "Parquet"):
                parquet = pq.ParquetFile(file.as_arrow_file())
            if not (options.reshapes or delivery.parts[0].partition or has_quirks(parquet)):
                return _ParquetInPlace(file, parquet)
        declared = columns_among([*options.types, *options.money, *options.percent], grid.names)
        untyped = {name for name in grid.names if name not in declared and grid.field(name) is None}
        texts = [name for name in columns_among(text_columns, grid.names) if name in untyped]
        if texts and (first := grid.first_block):
            # JSON and Excel tell a number from a string, and a number there is no text. A date is.
            cells = {name: first.columns[name] for name in texts}
            texts = [
                name for name, each in cells.items() if each.has_strings or matches(each.bare, r"\d+[-:].*").true_count
            ]
        options = replace(options, types={**dict.fromkeys(texts, "string"), **options.types})
        try:
            return TypedRows(grid, Target(), options, delivery.findings).feed(spooled)
        except Refused as error:  # No write was turned down: the file could not be read.
            raise UnreadableInput(error.problem, error.code, hint=error.hint) from None


class _ParquetInPlace(ParquetBag):
    """A file that needs no copy, and of which only the columns that are asked for are read."""

    def __init__(self, file: TextFile, parquet: pq.ParquetFile) -> None:
        super().__init__(file.as_arrow_file(), plain_schema(parquet.schema_arrow), parquet.metadata.num_rows)
        self._label = file.label

    def _scan(self, positions: Ints | None, columns: Columns) -> Iterator[pa.RecordBatch]:
        with unless_broken(self._label, "Parquet"):
            yield from super()._scan(positions, columns)


def load_change(delivery: Delivery, table: Target, options: ReadOptions, op_column: str) -> Change:
    """The deletes and inserts as given: not netted."""
    if (file := delivery.only_file) and not options.records and file.recognise(options).name in ("json", "jsonl"):
        from sverify_cli.formats.json.read import change_grids

        if sides := change_grids(file, delivery.label, Naming(options, table.names), op_column):
            grids = (_renamed(_named(side, table), table, options) for side in sides)
            return Change(*(load(grid, table, options, delivery.findings) for grid in grids))

    require_free(op_column, table.names)
    target = replace(table, layout=pa.schema([(op_column, pa.string()), *(table.layout or ())]))
    grid = read_grid(delivery, target, options)
    if find_column(op_column, grid.names) is None:
        raise UnreadableInput(
            f"{delivery.label} has no column {op_column!r} to say what each row is.",
            hint="For plain rows use --insert, --delete or --upsert; for another name, --op-column.",
        )
    read = load(grid, target, options, delivery.findings).table()
    operations, rows = pc.utf8_lower(pc.utf8_trim_whitespace(read[op_column])), read.drop_columns(op_column)
    deletes, inserts = (
        pc.is_in(operations, pa.array(ops)) for ops in ([DELETE, UPDATE_BEFORE], [INSERT, UPDATE_AFTER])
    )
    if (row := pc.index(pc.or_(deletes, inserts), False).as_py()) >= 0:
        raise UnreadableInput(
            f"{delivery.label}, row {row + 1}: {read[op_column][row].as_py()!r:.80} is not an operation.",
            hint=f"In column {op_column!r}, use {listed([INSERT, DELETE, UPDATE_BEFORE, UPDATE_AFTER])}.",
        )
    return Change(MemoryBag(rows.filter(deletes)), MemoryBag(rows.filter(inserts)))
