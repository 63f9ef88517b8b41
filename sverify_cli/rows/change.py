"""The difference between two bags: found from their hashes, or from which rows are known to repeat which."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.parallel import for_each
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.index import CHUNK
from sverify_cli.rows.ordering import ascending_part
from sverify_cli.rows.patched_bag import Patch, PatchedBag
from sverify_cli.rows.placement import GONE, Placement

_MOST_CELLS_LOADED = 10_000_000


@dataclass(frozen=True)
class Change:
    """Rows to delete and rows to insert. Across a change of schema the two sides have different columns."""

    deletes: Bag
    inserts: Bag

    @classmethod
    def none(cls, schema: pa.Schema) -> Self:
        return cls(MemoryBag.empty(schema), MemoryBag.empty(schema))

    @classmethod
    def between(cls, old: Bag, new: Bag) -> Self:
        """What makes `new` of `old`: the copies of rows that only one of them has."""
        if not old or not new or old.schema != new.schema:
            return cls(old, new)
        kept, carried = old.index.matched(new.index)
        return cls(old.select(old.index.rows(~kept)), new.select(new.index.rows(~carried)))

    @classmethod
    def sum(cls, changes: Sequence["Change"]) -> Self:
        """The net effect of one or more changes: a row that is both inserted and deleted cancels out."""
        deletes = MemoryBag.concat([change.deletes.loaded() for change in changes])
        inserts = MemoryBag.concat([change.inserts.loaded() for change in changes])
        return cls.between(deletes, inserts)

    def __len__(self) -> int:
        return len(self.deletes) + len(self.inserts)

    def loaded(self) -> "Change":
        return Change(self.deletes.loaded(), self.inserts.loaded())

    def applied_to(self, bag: Bag) -> Bag:
        """The bag without the deletes, which it must hold, and followed by the inserts."""
        if not self:
            return bag
        count = len(bag) - len(self.deletes) + len(self.inserts)

        def placement() -> Placement:
            return Placement(bag.positions_of(self.deletes), np.arange(count - len(self.inserts), count))

        return PatchedBag.of(bag, Patch(self.inserts, placement), count)


def fits_in_memory(rows: int, columns: int) -> bool:
    """Stored changes are loaded whole to be added up, while a comparison of two versions streams."""
    return rows * columns <= _MOST_CELLS_LOADED


@dataclass(frozen=True)
class MatchedRows:
    """A delivery's rows, made of the old ones and those that enter."""

    rows: Bag
    """In the delivery's order, or under `any_order` as an `apply` of the change would leave them."""
    change: Change
    placement: Placement
    """What makes `rows` of the old ones."""


@dataclass(frozen=True)
class RowMoves:
    """Which rows leave, enter and move. No row need be read to know it."""

    leaving: Ints
    """Ascending positions among the old rows."""
    fresh: Ints
    """Ascending positions in the delivery."""
    moved_from: Ints
    """Ascending positions among the old rows, of those that are repeated out of order."""
    moved_to: Ints
    """Where each of those is in the delivery."""
    any_order: bool

    @classmethod
    def of(cls, origins: Ints, old_count: int, *, any_order: bool) -> Self:
        """`origins` has for each delivered row the position of the old one that it repeats, or GONE."""
        is_leaving = np.ones(old_count + 1, np.bool_)  # The spare one at the end is what GONE indexes.
        for_each(lambda start: is_leaving.put(origins[start : start + CHUNK], False), range(0, len(origins), CHUNK))
        leaving, fresh = np.flatnonzero(is_leaving[:-1]), np.flatnonzero(origins == GONE)
        was = origins[:0] if any_order else origins[origins != GONE]
        moved = np.flatnonzero(~ascending_part(was))
        moved = moved[np.argsort(was[moved])]
        return cls(leaving, fresh, was[moved].astype(np.int64), Placement(leaving, fresh).of_stayers(moved), any_order)

    def __len__(self) -> int:
        return len(self.leaving) + len(self.fresh) + len(self.moved_from)

    def applied_to(self, old: Bag, change: Change) -> MatchedRows:
        """`change` deletes the rows that are leaving, and inserts the fresh ones."""
        entering, count = change.inserts, len(old) - len(self.leaving) + len(self.fresh)
        if self.any_order:
            placement = Placement(old.positions_of(change.deletes), np.arange(count - len(entering), count))
        else:
            places = np.concatenate([self.fresh, self.moved_to])
            if len(self.moved_to):
                both = pa.concat_tables([entering.table(), old.select(self.moved_from).table()])
                entering = MemoryBag(both.take(np.argsort(places)))
            placement = Placement(np.sort(np.concatenate([self.leaving, self.moved_from])), np.sort(places))
        rows = PatchedBag.of(old, Patch(entering, lambda: placement), count) if placement else old
        return MatchedRows(rows, change, placement)
