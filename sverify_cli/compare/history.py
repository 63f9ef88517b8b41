"""A table's changes, one version after another: as labelled rows, and as the periods that rows lasted.

The change that leads to a version is a step. Many small steps are worked on at once, as a chunk whose rows each have
their step's number, so that a long history takes few calls.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.pairing import PairedChange
from sverify_cli.formats.options import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Ints, Mask
from sverify_cli.rows.change import Change, repeated_rows
from sverify_cli.rows.hashes import joined
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import BATCH_BYTES, BATCH_ROWS
from sverify_cli.words import as_typed

MOMENT = pa.timestamp("us", "UTC")
_OPS = pa.array([DELETE, UPDATE_BEFORE, UPDATE_AFTER, INSERT])
_DELETE, _BEFORE, _AFTER, _INSERT = range(len(_OPS))
_STEP = ""  # No column of a table has this name.


def chunks(changes: Iterable[Change], schema: pa.Schema, *, keep_whole: bool) -> Iterator[Change]:
    """The columns of `schema`. A large step comes in parts, unless `keep_whole` and it has two sides to compare."""
    stepped = schema.append(pa.field(_STEP, pa.int64()))
    sides: tuple[list[pa.RecordBatch], ...] = ([], [])

    def taken() -> Change:
        tables = [pa.Table.from_batches(side, stepped).combine_chunks() for side in sides]
        sides[0][:] = sides[1][:] = []
        return Change(*map(MemoryBag, tables))

    fullness = 0.0
    for step, change in enumerate(changes):
        rows_left, may_cut = len(change), not (keep_whole and change.deletes and change.inserts)
        for side, rows in zip(sides, (change.deletes, change.inserts), strict=True):
            for batch in rows.batches(schema.names):
                side.append(pa.record_batch([*batch.columns, np.full(len(batch), step)], schema=stepped))
                rows_left -= len(batch)
                fullness += max(len(batch) / BATCH_ROWS, batch.nbytes / BATCH_BYTES)
                if fullness >= 0.5 and (may_cut or not rows_left):
                    fullness = 0
                    yield taken()
    yield taken()


@dataclass(frozen=True)
class Events:
    """The changed rows of a chunk in order, the two rows of an update side by side."""

    rows: pa.Table
    steps: Ints
    ops: Ints
    cells: Mask
    """For each update, the columns that it changed."""
    has_repeats: bool

    @classmethod
    def of(cls, chunk: Change, key: list[str]) -> Self:
        key = key and [_STEP, *key]
        repeated = [side.select(repeated_rows(side, key)).table(key) for side in (chunk.deletes, chunk.inserts) if key]
        paired = PairedChange.of(chunk, key, MemoryBag(pa.concat_tables(repeated)) if key else None)
        labelled = pa.Table.from_batches(
            paired.labelled(_STEP), paired.before.schema.insert(0, pa.field(_STEP, _OPS.type))
        )
        if chunk.deletes:
            labelled = labelled.take(np.argsort(labelled.columns[-1].to_numpy(), kind="stable"))
        ops, *columns, steps = labelled.columns
        rows = pa.table(columns, labelled.column_names[1:-1])
        return cls(
            rows, steps.to_numpy(), pc.index_in(ops, _OPS).to_numpy(), paired.changed[:, :-1], paired.has_repeats
        )

    def where(self, matches: Mask) -> Self:
        """Both rows of an update stay if either matches."""
        kept, updates = matches.copy(), np.flatnonzero(self.ops == _BEFORE)
        kept[updates] = kept[updates + 1] = matches[updates] | matches[updates + 1]
        rows, cells = self.rows.filter(kept), self.cells[kept[updates]]
        return replace(self, rows=rows, steps=self.steps[kept], ops=self.ops[kept], cells=cells)

    def columns(self) -> list[pa.Array]:
        """Each row's label, its own columns, and for an update the changed ones as `--key` would take them."""
        names = map(as_typed, self.rows.column_names)
        parts = [pc.if_else(cells, f",{name}", "") for cells, name in zip(self.cells.T.copy(), names, strict=True)]
        lists = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*parts, ""), 1)
        is_plain = (self.ops == _DELETE) | (self.ops == _INSERT)
        changed = lists.take(pa.array(np.cumsum(self.ops == _BEFORE) - 1, mask=is_plain))
        return [_OPS.take(self.ops), *self.rows.columns, changed]

    def counts(self, steps: int) -> Ints:
        """For each step: the rows inserted, the rows deleted, and how many of each pair up as updates."""
        chosen = (self.ops >= _AFTER, self.ops <= _BEFORE, self.ops == _BEFORE)
        return np.column_stack([np.bincount(self.steps[each], minlength=steps) for each in chosen])


def periods(read: Callable[[], Iterable[Change]], steps: int) -> Iterator[tuple[pa.Table, Ints, Ints]]:
    """The chunks' inserts, with the steps at which they came and went. Of equal rows the oldest goes first."""
    came, went, deleted_at = [], [], []
    for chunk in read():
        columns = chunk.inserts.schema.names[:-1]
        came.append(chunk.inserts.hashes(columns))
        went.append(chunk.deletes.hashes(columns))
        deleted_at.append(chunk.deletes.table([_STEP])[_STEP].to_numpy())
    inserts, deletes, delete_steps = HashIndex.of(joined(came)), HashIndex.of(joined(went)), np.concatenate(deleted_at)
    ends = np.full(len(inserts), steps)
    for mine, theirs in deletes.partners(inserts):
        ends[inserts.positions[theirs]] = delete_steps[deletes.positions[mine]]
    del came, went, inserts, deletes  # The second pass has no use for the hashes.
    for chunk in read():
        rows = chunk.inserts.table()
        yield rows.drop_columns(_STEP), rows[_STEP].to_numpy(), ends[: len(rows)]
        ends = ends[len(rows) :]
