"""The difference between two bags, found from their hashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.patched_bag import Patch, PatchedBag
from sverify_cli.rows.placement import Placement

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
