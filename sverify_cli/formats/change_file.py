"""A file of changes: rows with an operation column, or the JSON object `{"inserts": [...], "deletes": [...]}`."""

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, UsageError, listed
from sverify_cli.formats.columns import Target
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.json.read import JsonFile, Records, json_grid
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import load, read_grid
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import find_column
from sverify_cli.values import json_tokens

OP_COLUMN = "_op"
DELETE, INSERT, UPDATE_BEFORE, UPDATE_AFTER = "delete", "insert", "update_before", "update_after"
# What `changes --json` prints beside the rows.
_SUMMARY_KEYS = {"name", "since", "until", "mode", "inserted", "deleted", "updated", "schema_change"}


def require_free(op_column: str, names: list[str]) -> None:
    if op_column in names or not op_column:
        raise UsageError(
            f"the operation column cannot be called {op_column!r}, which the table uses or is no name. "
            "Choose another with --op-column."
        )


def load_change(delivery: Delivery, layout: pa.Schema, options: ReadOptions, op_column: str) -> Change:
    """The deletes and inserts as given: not netted."""
    only = JsonFile(delivery).only_object if delivery.recognise(options).name in ("json", "jsonl") else None
    if only is not None and op_column not in only.members and only.members.keys() & {"inserts", "deletes"}:
        if unknown := only.members.keys() - {"inserts", "deletes"} - _SUMMARY_KEYS:
            raise UnreadableInput(
                f"{delivery.label}: unknown key {listed(sorted(unknown))}. Use 'inserts' and 'deletes'."
            )
        return Change(*(_load_side(delivery.label, only, side, layout, options) for side in ("deletes", "inserts")))

    require_free(op_column, layout.names)
    target = Target(layout.insert(0, pa.field(op_column, pa.string())))
    grid = read_grid(delivery, options, target.names)
    if find_column(op_column, grid.names) is None:
        raise UnreadableInput(
            f"{delivery.label} has no column {op_column!r} to say what each row is. For plain rows use --insert, "
            "--delete or --upsert; for another name, --op-column."
        )
    table = load(grid, target, options).table()
    operations, rows = pc.utf8_lower(pc.utf8_trim_whitespace(table[op_column])), table.drop_columns(op_column)
    deletes, inserts = (
        pc.is_in(operations, pa.array(ops)) for ops in ([DELETE, UPDATE_BEFORE], [INSERT, UPDATE_AFTER])
    )
    if (row := pc.index(pc.or_(deletes, inserts), False).as_py()) >= 0:
        raise UnreadableInput(
            f"{_place(grid, row)}, column {op_column!r}: {table[op_column][row].as_py()!r:.80} is not an operation. "
            f"Use {listed([INSERT, DELETE, UPDATE_BEFORE, UPDATE_AFTER])}."
        )
    return Change(MemoryBag(rows.filter(deletes)), MemoryBag(rows.filter(inserts)))


def _place(grid: Grid, row: int) -> str:
    for parse in grid.blocks():
        block = parse()
        if row < (count := len(block.columns[grid.names[0]])):
            return block.place(row)
        row -= count
    return grid.label


def _load_side(label: str, batch: Records, side: str, layout: pa.Schema, options: ReadOptions) -> MemoryBag:
    value = batch.members.get(side, pa.array(["[]"]))
    if not value[0].as_py().startswith("["):
        raise UnreadableInput(f"{label}: {side!r} must be an array of rows.")
    rows = Records(json_tokens.children(value)[1], lambda row: f"{label}, {side}[{row}]", positional=layout.names)
    return load(json_grid(label, lambda: iter([lambda: rows]), 1, options, layout.names), Target(layout), options)
