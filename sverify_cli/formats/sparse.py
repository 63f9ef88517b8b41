"""Blocks in which most cells are absent, as when each JSON object has a few of many keys.

Such a block is small, but its rows are not. So only the cells that are there are held and typed, and the rows are
laid out a few at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli.formats.columns import Column
from sverify_cli.formats.grid import Block
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints, as_mask, spread
from sverify_cli.rows.types import ConversionError
from sverify_cli.values.cells import Cells

Result = TypeVar("Result")
BATCH_CELLS = 4 << 20


class SparseCells(Cells):
    """Its arrays are as long as any column's, so they are made whenever they are asked for, and never kept."""

    def __init__(self, present: Cells, rows: Ints, count: int, *, tells_absent: bool) -> None:
        vars(self).update(from_json=present.from_json, null_markers=present.null_markers)
        self._present, self.rows, self._count, self._tells_absent = present, rows, count, tells_absent

    def __len__(self) -> int:
        return self._count

    @property
    def present(self) -> Cells:
        return self._present

    @property
    def values(self) -> pa.Array:
        return spread(self._present.values, self.rows, self._count)

    @property
    def bare(self) -> pa.Array:
        return spread(self._present.bare, self.rows, self._count)

    @property
    def literal(self) -> pa.Array:
        return spread(self._present.literal, self.rows, self._count)

    @property
    def absent(self) -> pa.Array | None:
        return spread(pa.array(self.rows), self.rows, self._count).is_null() if self._tells_absent else None

    def with_present(self, present: Cells) -> Cells:
        return SparseCells(present, self.rows, self._count, tells_absent=self._tells_absent)

    def slice(self, start: int, stop: int) -> Cells:
        first, last = self.rows.searchsorted([start, stop]).tolist()
        present, count = self._present.slice(first, last), len(range(self._count)[start:stop])
        return SparseCells(present, self.rows[first:last] - start, count, tells_absent=self._tells_absent)

    def take(self, rows: Ints) -> Cells:
        sources = spread(pa.array(np.arange(len(self.rows))), self.rows, self._count).take(rows)
        present, kept = self._present.take(sources.drop_null()), np.flatnonzero(as_mask(sources.is_valid()))
        return SparseCells(present, kept, len(rows), tells_absent=self._tells_absent)


def is_sparse(block: Block) -> bool:
    """Whether its rows are too large to be one batch."""
    return len(block) > 0 and any(isinstance(cells, SparseCells) for cells in block.columns.values())


def sparse_batches(
    block: Block, columns: Sequence[Column], finish: Callable[[pa.RecordBatch], Result]
) -> Iterator[Result] | None:
    """Types the cells now, and makes and finishes each batch when it is wanted. None if a cell does not fit."""
    cells = [column.cells(block) for column in columns]
    try:
        values = [column.reading.parse(each.present) for column, each in zip(columns, cells, strict=True)]
    except ConversionError:
        return None
    count, step = len(block), max(BATCH_CELLS // len(columns), 1)

    def batch(start: int) -> Result:
        parts = [_part(*column, start, min(start + step, count)) for column in zip(cells, values, strict=True)]
        return finish(pa.RecordBatch.from_arrays(parts, [column.name for column in columns]))

    return ordered_map(batch, range(0, count, step))


def _part(cells: Cells, values: pa.Array, start: int, stop: int) -> pa.Array:
    if not isinstance(cells, SparseCells):
        return values[start:stop]
    first, last = cells.rows.searchsorted([start, stop])
    return spread(values[first:last], cells.rows[first:last] - start, stop - start)
