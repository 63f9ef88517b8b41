"""A change as labelled rows: deletes, then updates paired by key, then inserts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.compare.leeway import Leeway
from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.operations import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints, Mask
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import differing_cells, paired_rows, repeated_rows, rows_with_keys
from sverify_cli.rows.stream import started
from sverify_cli.rows.types import require_columns
from sverify_cli.values.render import row_lines

Labelled = Sequence[tuple[str, Bag]]
"""Bags, each with what a message calls it."""


@dataclass(frozen=True)
class PairedChange:
    change: Change
    """All its rows, paired or not."""
    deletes: Bag
    inserts: Bag
    before: pa.Table
    after: pa.Table
    """Row for row, what `before` became."""
    changed: Mask
    """Row by column, the cells that did."""
    key: list[str]
    hidden: int = 0
    """How many updates were within the leeway. They are in no other field."""

    @classmethod
    def of(cls, change: Change, key: Sequence[str], leeway: Leeway | None = None, unpaired: Bag | None = None) -> Self:
        """`unpaired` has the keys that repeat, whose rows stay deletes and inserts. Without it, none may repeat."""
        schema = change.inserts.schema
        key = require_columns(key, schema.names, "--key")
        if not key:
            nothing = pa.Table.from_batches([], schema)
            return cls(change, change.deletes, change.inserts, nothing, nothing, np.zeros(nothing.shape, bool), key)
        change = change.loaded()
        deletes, inserts = change.deletes, change.inserts
        if unpaired is None:
            _require_distinct(sides_of(change), key)
        old, new = paired_rows(deletes, inserts, key)
        if unpaired:
            is_clear = ~np.isin(new, rows_with_keys(inserts, unpaired))
            old, new = old[is_clear], new[is_clear]
        before, after = deletes.table().take(old), inserts.table().take(new)
        changed = differing_cells(before, after)
        paired = cls(change, _without(deletes, old), _without(inserts, new), before, after, changed, key)
        if not leeway:
            return paired
        changed = changed & ~leeway.covers(before, after, key)
        stays = changed.any(axis=1)
        return replace(
            paired,
            change=Change(_without(deletes, old[~stays]), _without(inserts, new[~stays])),
            before=before.filter(stays),
            after=after.filter(stays),
            changed=changed[stays],
            hidden=int((~stays).sum()),
        )

    def column_counts(self) -> dict[str, int]:
        """How many updates changed each column that is not of the key, most first."""
        counts = zip(self.after.column_names, self.changed.sum(axis=0).tolist(), strict=True)
        return {name: count for name, count in sorted(counts, key=lambda each: -each[1]) if name not in self.key}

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


def sides_of(change: Change) -> Labelled:
    return [("the deleted rows", change.deletes), ("the inserted rows", change.inserts)]


def _require_distinct(sides: Labelled, key: list[str]) -> None:
    for label, rows in sides:
        if len(repeated := repeated_rows(rows, key)):
            raise UsageError(
                f"the key ({', '.join(key)}) repeats among {label}, so they cannot be paired. "
                f"Add columns to --key, or leave it out:{row_lines(rows.select(repeated))}",
                "repeated-key",
            )


def repeated_keys(sides: Labelled, key: list[str]) -> Bag:
    """The keys that several rows of one side have, with a notice for each such side."""
    found = []
    for label, rows in sides:
        found.append(keys := MemoryBag(rows.select(repeated_rows(rows, key)).table(key)))
        if keys:
            distinct = keys.select(keys.index.rows(~keys.index.later_copies()))
            notice(
                f"the key ({', '.join(key)}) repeats among {label}, so rows with these keys are shown as deletes "
                f"and inserts. Add columns to --key to pair them:{row_lines(distinct)}"
            )
    return MemoryBag.concat(found)


def _without(rows: Bag, positions: Ints) -> Bag:
    return rows.select(np.delete(np.arange(len(rows)), positions))
