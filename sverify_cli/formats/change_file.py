"""A file of changes: rows with an operation column, or the JSON object `{"inserts": [...], "deletes": [...]}`."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.grid import Grid, Place, renamed
from sverify_cli.formats.json.read import json_grid
from sverify_cli.formats.json.records import JsonFile, Records
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE, ReadOptions, require_free
from sverify_cli.formats.read import load, named, read_grid
from sverify_cli.formats.target import Target
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import find_column
from sverify_cli.values.json_tokens import Tokens

# What `changes --json` and `diff --json` print beside the rows.
_SUMMARY_KEYS = {"name", "since", "until", "mode", "inserted", "deleted", "updated", "hidden", "schema_change"}
_SUMMARY_KEYS |= {"old", "new", "differs", "key", "added_columns", "removed_columns"}


def load_change(delivery: Delivery, table: Target, options: ReadOptions, op_column: str) -> Change:
    """The deletes and inserts as given: not netted."""
    only = _only_object(delivery, options)
    if only is not None and op_column not in only.members and only.members.keys() & {"inserts", "deletes"}:
        if unknown := only.members.keys() - {"inserts", "deletes"} - _SUMMARY_KEYS:
            raise UnreadableInput(
                f"{delivery.label}: unknown key {listed(sorted(unknown))}.", hint="Use 'inserts' and 'deletes'."
            )
        return Change(*(_load_side(delivery, only, side, table, options) for side in ("deletes", "inserts")))

    require_free(op_column, table.names)
    target = replace(table, layout=pa.schema([(op_column, pa.string()), *(table.layout or ())]))
    grid = read_grid(delivery, target, options)
    if (op_in_file := find_column(op_column, grid.names)) is None:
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
        word = read[op_column][row].as_py()
        raise UnreadableInput(
            f"{_place(grid, op_in_file, word)}, column {op_column!r}: {word!r:.80} is not an operation.",
            hint=f"Use {listed([INSERT, DELETE, UPDATE_BEFORE, UPDATE_AFTER])}.",
        )
    return Change(MemoryBag(rows.filter(deletes)), MemoryBag(rows.filter(inserts)))


def _only_object(delivery: Delivery, options: ReadOptions) -> Records | None:
    file = delivery.only_file
    if file is None or options.records or file.recognise(options).name not in ("json", "jsonl"):
        return None
    with suppress(UnreadableInput):  # Reading it as rows says what is wrong, or sets the line aside.
        return JsonFile(file).only_object
    return None


def _place(grid: Grid, column: str, word: str | None) -> object:
    for parse in grid.blocks():
        block = parse()
        values = block.columns[column].values
        if (row := pc.index(pc.is_in(values, pa.array([word], values.type)), True).as_py()) >= 0:
            return block.place(row)
    return grid.label


def _load_side(delivery: Delivery, batch: Records, side: str, target: Target, options: ReadOptions) -> MemoryBag:
    label = delivery.label
    value = batch.members.get(side, pa.array(["[]"]))
    if not value[0].as_py().startswith("["):
        raise UnreadableInput(f"{label}: {side!r} must be an array of rows.")
    rows = Records(Tokens.of(value).children()[1], lambda row: Place(label, row, side + "[{}]"), 1, target.names)
    grid = named(json_grid(label, lambda: iter([lambda: rows]), 1, Naming(options, target.names)), target)
    return load(renamed(grid, Naming(options, target.names).changed(grid.names)), target, options, delivery.findings)
