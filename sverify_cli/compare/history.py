"""A table's changes, one version after another: as labelled rows, and as the spells that rows lasted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.options import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.buffers import Ints, Mask
from sverify_cli.rows.change import Change
from sverify_cli.rows.hashes import joined
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.keyed import differing_cells, paired_rows, repeated_rows
from sverify_cli.rows.layout import BATCH_BYTES, BATCH_ROWS
from sverify_cli.rows.placement import all_but
from sverify_cli.words import quoted

MOMENT = pa.timestamp("us", "UTC")
_OPS = (DELETE, UPDATE_BEFORE, UPDATE_AFTER, INSERT)
_DELETE, _BEFORE, _AFTER, _INSERT = range(len(_OPS))
_STEP = ""  # No column of a table has this name.


@dataclass(frozen=True)
class Events:
    """The changed rows of many versions in order, the two rows of an update side by side.

    Versions are paired and labelled together, so that a long history of small changes takes few calls.
    """

    rows: pa.Table
    steps: Ints
    ops: Ints
    cells: Mask
    """For each update, the columns that it changed."""
    has_shared_keys: bool

    @classmethod
    def of(cls, chunk: Change, key: Sequence[str]) -> Self:
        deletes, inserts = chunk.deletes, chunk.inserts
        old: Ints = np.empty(0, np.int64)
        new = old
        shared = [repeated_rows(side, [_STEP, *key]) for side in (deletes, inserts)] if key else []
        if key and deletes and inserts:
            old, new = paired_rows(deletes, inserts, [_STEP, *key])
            is_alone = ~(np.isin(old, shared[0]) | np.isin(new, shared[1]))
            old, new = old[is_alone], new[is_alone]
        gone, added = np.flatnonzero(all_but(old, len(deletes))), np.flatnonzero(all_but(new, len(inserts)))
        order = np.concatenate([gone, np.column_stack([old, new + len(deletes)]).ravel(), added + len(deletes)])
        ops = np.concatenate(
            [np.full(len(gone), _DELETE), np.tile([_BEFORE, _AFTER], len(old)), np.full(len(added), _INSERT)]
        )
        rows = pa.concat_tables([deletes.table(), inserts.table()])
        steps, rows = rows[_STEP].to_numpy(), rows.drop_columns(_STEP)
        by_step = np.argsort(steps[order], kind="stable")
        order, ops = order[by_step], ops[by_step]
        cells = np.empty((0, rows.num_columns), np.bool_)
        if len(old):
            cells = differing_cells(rows.take(old), rows.take(new + len(deletes)))
        return cls(rows.take(order) if deletes else rows, steps[order], ops, cells, any(map(len, shared)))

    def where(self, matches: Mask) -> Self:
        """Both rows of an update stay if either matches."""
        kept, updates = matches.copy(), np.flatnonzero(self.ops == _BEFORE)
        kept[updates] = kept[updates + 1] = matches[updates] | matches[updates + 1]
        rows, cells = self.rows.filter(kept), self.cells[kept[updates]]
        return replace(self, rows=rows, steps=self.steps[kept], ops=self.ops[kept], cells=cells)

    def op_names(self) -> pa.Array:
        return pa.array(_OPS).take(self.ops)

    def changed_names(self) -> pa.Array:
        """For each row of an update, the changed columns as `--key` would take them."""
        names = (quoted(name) if {",", '"'} & set(name) else name for name in self.rows.column_names)
        parts = [pc.if_else(cells, f",{name}", "") for cells, name in zip(self.cells.T.copy(), names, strict=True)]
        lists = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*parts, ""), 1)
        is_plain = (self.ops == _DELETE) | (self.ops == _INSERT)
        return lists.take(pa.array(np.cumsum(self.ops == _BEFORE) - 1, mask=is_plain))

    def counts(self, steps: int) -> Ints:
        """For each step: the rows inserted, the rows deleted, and how many of each pair up as updates."""
        chosen = (self.ops >= _AFTER, self.ops <= _BEFORE, self.ops == _BEFORE)
        return np.column_stack([np.bincount(self.steps[each], minlength=steps) for each in chosen])


@dataclass(frozen=True)
class Timeline:
    """Steps from version to version, which are numbered from 0."""

    versions: Sequence[int]
    moments: Sequence[datetime]
    changes: Callable[[], Iterable[Change]]
    """The change that led to each version, in `schema`."""
    schema: pa.Schema
    columns: Sequence[str]
    """Those that are not ignored."""
    recast: Callable[[Bag], Bag]
    """Gives the rows of any of the versions in `schema`."""

    def stamps(self, steps: Ints) -> tuple[pa.Array, pa.Array]:
        """The version and the time of these steps. Both are NULL for the step after the last."""
        versions, moments = pa.array([*self.versions, None], pa.int64()), pa.array([*self.moments, None], MOMENT)
        return versions.take(steps), moments.take(steps)

    def events(self, key: Sequence[str]) -> Iterator[Events]:
        return (Events.of(chunk, key) for chunk in self._chunks(is_paired=bool(key)))

    def spells(self) -> Iterator[tuple[pa.Table, Ints, Ints]]:
        """Each row that was inserted, with the steps at which it came and went. Of equal rows the oldest goes first."""
        ends, start = self._ends(), 0
        for chunk in self._chunks(is_paired=False):
            rows = chunk.inserts.table()
            yield rows.drop_columns(_STEP), rows[_STEP].to_numpy(), ends[start : start + len(rows)]
            start += len(rows)

    def _ends(self) -> Ints:
        came, went, steps = [], [], [np.empty(0, np.int64)]
        for chunk in self._chunks(is_paired=False):
            came.append(chunk.inserts.hashes(self.columns))
            went.append(chunk.deletes.hashes(self.columns))
            steps.append(chunk.deletes.table([_STEP])[_STEP].to_numpy())
        inserts, deletes, deleted_at = HashIndex.of(joined(came)), HashIndex.of(joined(went)), np.concatenate(steps)
        ends = np.full(len(inserts), len(self.versions))
        for mine, theirs in deletes.partners(inserts):
            ends[inserts.positions[theirs]] = deleted_at[deletes.positions[mine]]
        return ends

    def _chunks(self, *, is_paired: bool) -> Iterator[Change]:
        """Many small steps are worked on at once, and a large one in parts unless its two sides must meet."""
        is_netted = len(self.columns) < len(self.schema)
        chunk = _Chunk(projected(self.schema, self.columns), is_netted)
        for step, change in enumerate(self.changes()):
            is_divisible = not ((is_paired or is_netted) and change.deletes and change.inserts)
            for side, rows in enumerate((change.deletes, change.inserts)):
                for batch in rows.batches(self.columns):
                    chunk.add(side, batch, step)
                    if is_divisible and chunk.is_full:
                        yield chunk.taken()
            if chunk.is_full:
                yield chunk.taken()
        yield chunk.taken()


class _Chunk:
    """Gathers deleted and inserted rows, each with its step."""

    def __init__(self, schema: pa.Schema, is_netted: bool) -> None:
        self._schema, self._is_netted = schema.append(pa.field(_STEP, pa.int64())), is_netted
        self._sides: tuple[list[pa.RecordBatch], ...] = ([], [])
        self._rows = self._bytes = 0

    def add(self, side: int, batch: pa.RecordBatch, step: int) -> None:
        self._sides[side].append(pa.record_batch([*batch.columns, np.full(len(batch), step)], schema=self._schema))
        self._rows, self._bytes = self._rows + batch.num_rows, self._bytes + batch.nbytes

    @property
    def is_full(self) -> bool:
        return self._rows >= BATCH_ROWS // 2 or self._bytes >= BATCH_BYTES // 2

    def taken(self) -> Change:
        sides: list[Bag] = [
            MemoryBag(pa.Table.from_batches(side, self._schema).combine_chunks()) for side in self._sides
        ]
        self._sides, self._rows, self._bytes = ([], []), 0, 0
        return Change.between(*sides) if self._is_netted else Change(*sides)
