"""A delivery told as its change to the rows before it, given which of its rows repeat which of those."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.parallel import for_each
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change
from sverify_cli.rows.index import CHUNK
from sverify_cli.rows.ordering import ascending_part
from sverify_cli.rows.patched_bag import Patch, PatchedBag
from sverify_cli.rows.placement import GONE, Placement


@dataclass(frozen=True)
class Recognised:
    """A delivery's rows, made of the old ones and those that enter."""

    rows: Bag
    """In the delivery's order, or under `any_order` as an `apply` of the change would leave them."""
    change: Change
    placement: Placement
    """What makes `rows` of the old ones."""


@dataclass(frozen=True)
class Turnover:
    """Which rows leave, enter and move. No row need be read to know it."""

    leaving: Ints
    """Ascending positions among the old rows."""
    fresh: Ints
    """Ascending positions in the delivery."""
    moved_from: Ints
    """Ascending positions among the old rows, of those that are repeated out of order."""
    moved_to: Ints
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

    def applied_to(self, old: Bag, change: Change) -> Recognised:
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
        return Recognised(rows, change, placement)
