"""A change as labelled rows: deletes, then updates paired by key, then inserts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.errors import UsageError
from sverify_cli.formats.change_file import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows, repeated_rows
from sverify_cli.rows.stream import started
from sverify_cli.rows.types import require_columns
from sverify_cli.values.render import row_lines


@dataclass(frozen=True)
class PairedChange:
    deletes: Bag
    inserts: Bag
    before: pa.Table
    after: pa.Table
    """Row for row, what `before` became."""
    key: list[str]

    @classmethod
    def of(cls, change: Change, key: Sequence[str]) -> Self:
        schema = change.inserts.schema
        columns = require_columns(key, schema.names, "--key")
        if not columns:
            nothing = pa.Table.from_batches([], schema)
            return cls(change.deletes, change.inserts, nothing, nothing, columns)
        change = change.loaded()
        for side, rows in (("deleted", change.deletes), ("inserted", change.inserts)):
            if len(repeated := repeated_rows(rows, columns)):
                raise UsageError(
                    f"the key ({', '.join(columns)}) repeats among the {side} rows, so they cannot be paired. "
                    f"Add columns to --key, or leave it out:{row_lines(rows.select(repeated))}",
                    "repeated-key",
                )
        old, new = paired_rows(change.deletes, change.inserts, columns)
        before, after = change.deletes.table().take(old), change.inserts.table().take(new)
        return cls(_without(change.deletes, old), _without(change.inserts, new), before, after, columns)

    def labelled(self, op_column: str) -> Iterator[pa.RecordBatch]:
        inserts = started(self.inserts.batches())
        for batch in self.deletes.batches():
            yield batch.add_column(0, op_column, pa.repeat(DELETE, batch.num_rows))
        pairs = np.arange(2 * len(self.before))
        updates = pa.concat_tables([self.before, self.after]).take(pairs // 2 + pairs % 2 * len(self.before))
        yield from updates.add_column(
            0, op_column, pa.array([UPDATE_BEFORE, UPDATE_AFTER]).take(pairs % 2)
        ).to_batches()
        for batch in inserts:
            yield batch.add_column(0, op_column, pa.repeat(INSERT, batch.num_rows))


def _without(rows: Bag, positions: Ints) -> Bag:
    return rows.select(np.delete(np.arange(len(rows)), positions))
