"""The difference between two bags, by whole rows or by some columns; and a bag with such changes on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, projected, within
from sverify_cli.rows.buffers import GONE, Ints, Mask, all_but, as_mask
from sverify_cli.rows.hashes import Hashes, encode_rows, fixed_payload, joined, prefixes, row_hashes
from sverify_cli.rows.index import POSITION, HashIndex, first_slots, spliced
from sverify_cli.rows.layout import bounded
from sverify_cli.rows.placement import Placement, combined, looked_up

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


_WORTH_A_SLICE = 4096  # So many rows take longer to copy than one more batch takes to pass on.
_Placed = tuple[Iterable[pa.RecordBatch], Callable[[Ints], Ints]]
"""Rows, and where the nth of them goes. That ascends, and for the row after the last it is beyond every row."""


@dataclass(frozen=True)
class Patch:
    rows: Bag
    """Its last rows are the ones to insert."""
    find_placement: Callable[[], Placement]
    """Put off, because it takes an index or a file, and a bag is often opened only for its size."""

    @cached_property
    def placement(self) -> Placement:
        return self.find_placement()


class PatchedBag(Bag):
    """`base` after each of the patches in turn. No row is read until it is asked for."""

    def __init__(
        self, base: Bag, patches: Sequence[Patch], count: int, known_index: Callable[[], HashIndex | None] | None = None
    ) -> None:
        super().__init__(base.schema, count)
        self.base, self.patches = base, patches
        self._known_index = known_index

    @classmethod
    def of(cls, bag: Bag, patch: Patch, count: int) -> Self:
        base, earlier = (bag.base, bag.patches) if isinstance(bag, PatchedBag) else (bag, ())
        return cls(base, [*earlier, patch], count)

    def check(self) -> None:
        for part in (self.base, *(patch.rows for patch in self.patches)):
            part.check()

    def with_dictionaries(self) -> Bag:
        return PatchedBag(self.base.with_dictionaries(), self.patches, len(self))

    @cached_property
    def _combined(self) -> tuple[Placement, list[Ints]]:
        """The placement of all patches together, and for each row of each patch its position here, or GONE."""
        placement, places = combined([patch.placement for patch in self.patches])
        if len(self.base) - len(placement.removed) + len(placement.inserted) != len(self):
            raise AssertionError("the patches do not add up to the number of rows")
        ends = np.cumsum([len(patch.placement.inserted) for patch in self.patches])
        return placement, [
            np.concatenate([np.full(len(patch.rows) - len(own), GONE), own])
            for patch, own in zip(self.patches, np.split(places, ends[:-1]), strict=True)
        ]

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        placement, places = self._combined
        yield from self._merged(_without(self.base.batches(columns), placement.removed), placement, places, columns)

    def batches_at(self, positions: Ints, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        if not len(positions):
            return
        placement, places = self._combined
        positions = positions.astype(np.int64, copy=False)
        in_base = placement.backward(positions)
        among_chosen = Placement(positions[:0], np.flatnonzero(in_base == GONE))
        places = [np.where(found, slots, GONE) for slots, found in (looked_up(positions, own) for own in places)]
        stayers = self.base.batches_at(in_base[in_base != GONE], columns)
        yield from self._merged(stayers, among_chosen, places, columns)

    def _merged(
        self, stayers: Iterable[pa.RecordBatch], placement: Placement, places: list[Ints], columns: Columns
    ) -> Iterator[pa.RecordBatch]:
        self.check()  # Damage in any file must stop a command before its first row goes out.
        streams: list[_Placed] = [(stayers, placement.of_stayers)]
        schema = projected(self.schema, columns)  # Where the base has dictionaries, a patch has plain text.
        for patch, own in zip(self.patches, places, strict=True):
            if len(wanted := np.flatnonzero(own != GONE)):
                rows = patch.rows.batches_at(wanted, columns)
                batches = (batch if batch.schema == schema else batch.cast(schema) for batch in rows)
                streams.append((batches, np.append(own[wanted], len(self)).take))
        return _interleaved(streams)

    def copies_of(self, rows: HashIndex) -> HashIndex:
        placement, places = self._combined
        in_base = self.base.copies_of(rows).among(rows)
        in_patches = [patch.rows.index.among(rows) for patch in self.patches]
        return HashIndex.merged(
            [(in_base.hashes, placement.forward(in_base.positions.astype(np.int64)))]
            + [(index.hashes, own[index.positions]) for index, own in zip(in_patches, places, strict=True)]
        )

    @cached_property
    def _splice(self) -> tuple[Ints, HashIndex, Ints]:
        """The slots that leave the base's index, the index of the rows that enter, and the slots where they do."""
        (placement, places), base = self._combined, self.base.index
        indexes = (patch.rows.index for patch in self.patches)
        added = HashIndex.merged((each.hashes, own[each.positions]) for each, own in zip(indexes, places, strict=True))
        return base.slots_of(placement.removed), added, first_slots(base.hashes, added.hashes)

    def sorted_hashes(self) -> Iterable[Hashes]:
        removed, added, slots = self._splice
        return spliced(self.base.index.hashes, removed, added.hashes, slots)

    @cached_property
    def index(self) -> HashIndex:
        if self._known_index and (known := self._known_index()) is not None:
            return known
        (placement, _), (removed, added, slots) = self._combined, self._splice
        places = np.zeros(len(self.base), POSITION)
        of_stayers = np.arange(len(self), dtype=POSITION)[all_but(placement.inserted, len(self))]
        places[all_but(placement.removed, len(self.base))] = of_stayers
        positions = joined(spliced(places[self.base.index.positions], removed, added.positions, slots), POSITION)
        del places, of_stayers
        return HashIndex.untying(joined(self.sorted_hashes()), positions)


def _without(batches: Iterable[pa.RecordBatch], removed: Ints) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        here = within(removed, start, batch.num_rows)
        start += batch.num_rows
        if len(here) * _WORTH_A_SLICE > batch.num_rows:
            yield batch.filter(all_but(here, batch.num_rows))
        else:
            yield from (batch[first + 1 : end] for first, end in pairwise([-1, *here.tolist(), batch.num_rows]))


class _Cursor:
    """The batch at hand of one of the streams that are being merged."""

    def __init__(self, stream: _Placed) -> None:
        self._batches, self._place = iter(stream[0]), stream[1]
        self._seen = 0

    def advance(self) -> bool:
        self.rows: pa.RecordBatch = next(filter(len, self._batches), None)
        if self.rows is None:
            return False
        self._seen += len(self.rows)
        self.first, self.reach = self._place(np.array([self._seen - len(self.rows), self._seen])).tolist()
        """It holds all its rows that go from `first` to before `reach`."""
        self._places: Ints | None = None
        return True

    def take(self, end: int) -> tuple[pa.RecordBatch, Ints]:
        if (places := self._places) is None:
            places = self._place(np.arange(self._seen - len(self.rows), self._seen + 1))
        count = np.searchsorted(places, end)
        taken = self.rows[:count], places[:count]
        self.rows, self._places, self.first = self.rows[count:], places[count:], int(places[count])
        return taken


def _interleaved(streams: Sequence[_Placed]) -> Iterator[pa.RecordBatch]:
    """Several streams as one, holding a batch of each. They must fill every position from 0, each once."""
    cursors = [cursor for cursor in map(_Cursor, streams) if cursor.advance()]
    while cursors:
        end = min(cursor.reach for cursor in cursors)
        due = [cursor for cursor in cursors if cursor.first < end]
        if len(due) == 1:
            yield due[0].rows
            due[0].first = end
        else:
            start = min(cursor.first for cursor in due)
            batches, places = zip(*(cursor.take(end) for cursor in due), strict=True)
            order = np.empty(sum(map(len, places)), np.int64)
            order[np.concatenate(places) - start] = np.arange(len(order))
            yield from bounded(pa.Table.from_batches(batches).take(order).to_batches())
        cursors = [cursor for cursor in cursors if cursor.first < cursor.reach or cursor.advance()]


FINGERPRINT = np.dtype(np.uint64)
Fingerprints = NDArray[np.uint64]
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(batch: pa.RecordBatch) -> Fingerprints:
    """A number per row that is equal for equal rows, and seldom otherwise. Narrow values need no hashing for it."""
    if not all(_is_narrow(kind) for kind in batch.schema.types):
        return prefixes(row_hashes(batch))
    mixed = np.zeros(batch.num_rows, FINGERPRINT)
    for column in batch.columns:
        mixed = mixed * _MIXER + fixed_payload(column)
        if column.null_count:
            mixed += as_mask(column.is_null()) * _MIXER
    return mixed


def _is_narrow(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) and kind != pa.null() and kind.bit_width <= 64)


def _scan_fingerprints(bag: Bag, columns: Sequence[str]) -> Iterator[Fingerprints]:
    return ordered_map(fingerprints, bounded(bag.batches(columns)))


def _sorted(prints: Iterable[Fingerprints]) -> Fingerprints:
    ordered = joined(prints, FINGERPRINT)
    ordered.sort()
    return ordered


def _suspects(prints: Iterable[Fingerprints], wanted: Fingerprints) -> Ints:
    """The positions of the rows that have one of these sorted fingerprints."""
    wanted = np.delete(wanted, np.flatnonzero(wanted[1:] == wanted[:-1]))  # `np.unique` is 50 times slower.

    def are_wanted(some: Fingerprints) -> Mask:
        found: Mask = wanted.take(np.searchsorted(wanted, some), mode="clip") == some
        return found

    return np.flatnonzero(joined(ordered_map(are_wanted, prints if len(wanted) else ()), np.dtype(np.bool_)))


def repeated_rows(bag: Bag, columns: Sequence[str]) -> Ints:
    """The positions of all rows that share these columns' values with another row."""
    if not columns:
        return np.arange(len(bag) if len(bag) > 1 else 0)
    prints = list(_scan_fingerprints(bag, columns))
    ordered = _sorted(prints)
    suspects = _suspects(prints, ordered[1:][ordered[1:] == ordered[:-1]])
    index = HashIndex.of(bag.select(suspects).hashes(columns))
    return suspects[index.rows(index.repeats())]


def rows_with_keys(bag: Bag, wanted: Bag) -> Ints:
    """The positions of the rows of `bag` that agree with a row of `wanted` on all of its columns."""
    columns = wanted.schema.names
    suspects = _suspects(_scan_fingerprints(bag, columns), _sorted(_scan_fingerprints(wanted, columns)))
    return suspects[wanted.index.contains(bag.select(suspects).hashes(columns))]


def paired_rows(before: Bag, after: Bag, columns: Columns = None) -> tuple[Ints, Ints]:
    """The positions in each bag of rows that agree on these columns, pair by pair, in the order of `after`."""
    left, right = HashIndex.of(before.hashes(columns)), HashIndex.of(after.hashes(columns))
    partner = np.full(len(after), -1)
    for mine, theirs in left.partners(right):
        partner[right.positions[theirs]] = left.positions[mine]
    paired = np.flatnonzero(partner >= 0)
    return partner[paired], paired


def differing_cells(before: pa.Table, after: pa.Table) -> Mask:
    """For two tables of one shape, row by column, where they differ."""
    old, new = ([encode_rows([column.combine_chunks()]) for column in table.columns] for table in (before, after))
    return np.column_stack([as_mask(pc.not_equal(*pair)) for pair in zip(old, new, strict=True)])
