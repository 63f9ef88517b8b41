"""A paired change with one row for each cell that changed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sverify_cli.compare.pairing import PairedChange
from sverify_cli.errors import UsageError, listed
from sverify_cli.formats.operations import DELETE, INSERT, require_free
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.rows.stream import Stream
from sverify_cli.values.render import as_text

UPDATE = "update"
_ADDED = ("_column", "_old", "_new")
_CELLS_AT_ONCE = 1 << 20


def cell_rows(paired: PairedChange, op_column: str) -> Stream:
    """A deleted or inserted row gives its cells that are not NULL. If it has none, one row still gives its key."""
    if taken := [name for name in _ADDED if name in paired.key]:
        raise UsageError(f"--cells adds a column {listed(taken)}, which the key has too. Leave out --cells.")
    require_free(op_column, [*paired.key, *_ADDED])
    key = projected(paired.after.schema, paired.key)
    schema = pa.schema([*key, *(pa.field(name, pa.string()) for name in (op_column, *_ADDED))])

    def cells(op: str, rows: pa.RecordBatch, old: pa.RecordBatch | None, changed: Mask) -> pa.RecordBatch:
        """`rows` are the new ones, unless they are deleted."""
        row, column = np.nonzero(np.column_stack([changed, ~changed.any(axis=1)]))
        is_absent = column == rows.num_columns
        names = pa.array(rows.schema.names).take(pa.array(column, mask=is_absent))

        def values(side: pa.RecordBatch | None) -> pa.Array:
            if side is None:
                return pa.nulls(len(row), pa.string())
            # Only the changed cells are rendered, column after column, and then put in the order of the rows.
            texts = [as_text(array.filter(changed[:, number])) for number, array in enumerate(side.columns)]
            slots = np.cumsum(changed.T).reshape(changed.T.shape) - 1
            return pa.concat_arrays(texts).take(pa.array(slots[column % len(slots), row], mask=is_absent))

        sides = values(old), values(None if op == DELETE else rows)
        keys = rows.select(paired.key).take(row).columns
        return pa.record_batch([*keys, pa.repeat(op, len(row)), names, *sides], schema=schema)

    def whole(op: str, rows: Bag) -> Iterator[pa.RecordBatch]:
        for batch in _pieces(rows):
            filled = np.column_stack([as_mask(column.is_valid()) for column in batch.columns])
            yield cells(op, batch, batch if op == DELETE else None, filled & ~np.isin(batch.schema.names, paired.key))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from whole(DELETE, paired.deletes)
        start = 0
        for new in _pieces(MemoryBag(paired.after)):
            (old,) = paired.before.slice(start, len(new)).combine_chunks().to_batches()
            yield cells(UPDATE, new, old, paired.changed[start : start + len(new)])
            start += len(new)
        yield from whole(INSERT, paired.inserts)

    return Stream(schema, batches())


def _pieces(rows: Bag) -> Iterator[pa.RecordBatch]:
    step = max(1, _CELLS_AT_ONCE // len(rows.schema))
    return (batch.slice(start, step) for batch in rows.batches() for start in range(0, len(batch), step))
