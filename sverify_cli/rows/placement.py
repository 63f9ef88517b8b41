"""Where rows leave a sequence, and where others enter it. The rows that stay keep their order.

Between two bags, only the rows that both have in the same order and the same form stay. Equal rows can have different
forms, called variants: the sign of a zero, the bits of a NaN or the order of a map.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import GONE, Ints, Mask, all_but, elements, fixed_values, run_starts, spans
from sverify_cli.rows.hashes import Hashes, equal, joined, row_hashes
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.types import is_nested


@dataclass(frozen=True)
class Placement:
    removed: Ints
    """Ascending positions in the sequence before."""
    inserted: Ints
    """Ascending positions in the sequence after."""

    def __len__(self) -> int:
        return len(self.removed) + len(self.inserted)

    @cached_property
    def _inverse(self) -> "Placement":
        return Placement(self.inserted, self.removed)

    @cached_property
    def _stayers_before_each_insert(self) -> Ints:
        return self.inserted - np.arange(len(self.inserted))

    def of_stayers(self, ranks: Ints) -> Ints:
        """The positions afterwards of the rows that stay, which are counted from 0."""
        return ranks + np.searchsorted(self._stayers_before_each_insert, ranks, "right")

    def forward(self, positions: Ints) -> Ints:
        """Where the rows at these positions are afterwards, or GONE."""
        earlier, is_removed = looked_up(self.removed, positions)
        return np.where(is_removed, GONE, self.of_stayers(positions - earlier))

    def backward(self, positions: Ints) -> Ints:
        """Where the rows at these positions were before, or GONE."""
        return self._inverse.forward(positions)


def combined(placements: Sequence[Placement]) -> tuple[Placement, Ints]:
    """One placement with the effect of these in turn, and where each row that they insert ends up, or GONE."""
    if len(placements) == 1:
        return placements[0], placements[0].inserted
    # By halves, so that a position is renumbered a few times and not once for every later placement.
    half = len(placements) // 2
    (first, early), (second, late) = combined(placements[:half]), combined(placements[half:])
    early = np.where(early == GONE, GONE, second.forward(early))
    places = np.concatenate([early, late])
    removed = np.concatenate([first.removed, first.backward(second.removed)])
    return Placement(_ascending(removed), _ascending(places)), places


def _ascending(positions: Ints) -> Ints:
    return np.sort(positions[positions != GONE])


def looked_up(ascending: Ints, values: Ints) -> tuple[Ints, Mask]:
    """For each value, how many of `ascending` are below it, and whether it is one of them."""
    slots = np.searchsorted(ascending, values)
    return slots, ascending.take(slots, mode="clip") == values if len(ascending) else np.zeros(len(values), np.bool_)


_SAMPLE = 2048
# In a shuffle, half of all rows come before the one that they used to follow.
_SHUFFLED_SHARE = 1 / 3
_MOST_ROUNDS = 32
_BITS = {16: pa.uint16(), 32: pa.uint32(), 64: pa.uint64()}


def placement_between(old: Bag, new: Bag, *, are_canonical: bool = False) -> Placement | None:
    """What makes exactly `new` of `old`, in its order. A row that moved leaves and enters. None for a shuffle."""
    # The lowest hashes are a random sample of the rows. They are numbered among themselves.
    sample = HashIndex(new.index.hashes[:_SAMPLE], new.index.positions[:_SAMPLE].argsort().argsort())
    if len(new) > _SAMPLE and is_shuffled(_origins(old.index, sample)[0]):
        return None
    was, now = _origins(old.index, new.index)
    if is_shuffled(was):
        return None
    stays = ascending_part(was)
    if not are_canonical:
        stays[np.flatnonzero(stays)[differing_variants(old, was[stays], new, now[stays])]] = False
    was, now = was[stays], now[stays]
    return Placement(np.flatnonzero(all_but(was, len(old))), np.flatnonzero(all_but(now, len(new))))


def _origins(old: HashIndex, new: HashIndex) -> tuple[Ints, Ints]:
    """The positions in each of the rows that both have, in the order of `new`."""
    origins, is_shared = np.zeros(len(new), old.positions.dtype), np.zeros(len(new), np.bool_)
    for mine, theirs in new.partners(old):
        places = new.positions[mine]
        origins[places], is_shared[places] = old.positions[theirs], True
    return origins[is_shared], np.arange(len(new), dtype=origins.dtype)[is_shared]


def is_shuffled(origins: Ints) -> bool:
    """Whether rows that used to be at these positions have lost their order."""
    return bool(np.count_nonzero(origins[1:] < origins[:-1]) > len(origins) * _SHUFFLED_SHARE)


def ascending_part(values: Ints) -> Mask:
    """Many of these distinct values that ascend. The most possible would take a loop over them."""
    if (values[1:] > values[:-1]).all():
        return np.ones(len(values), np.bool_)
    places = run_starts(values)
    lengths, firsts = np.diff(places, append=len(values)), values[places]
    for _ in range(_MOST_ROUNDS):
        if (strays := _strays(firsts, lengths)) is None:
            break
        places, lengths, firsts = places[~strays], lengths[~strays], firsts[~strays]
    ascends = firsts == np.maximum.accumulate(firsts)
    return ~all_but(spans(places[ascends], lengths[ascends]), len(values))


def _strays(firsts: Ints, lengths: Ints) -> Mask | None:
    """Where one stretch of runs is followed by a lower one, the shorter has probably moved. None if all ascend."""
    ranks = np.empty(len(firsts), np.int64)
    ranks[np.argsort(firsts)] = np.arange(len(firsts))
    starts = run_starts(ranks)
    weights = np.add.reduceat(lengths, starts)
    if not len(descents := np.flatnonzero(np.diff(ranks[starts]) < 0)):
        return None
    shorter = descents + (weights[descents + 1] < weights[descents])
    # The shortest go first, which joins the stretches that they had cut, so that those weigh what they should.
    chosen = shorter[weights[shorter] <= np.median(weights[shorter])]
    return np.repeat(~all_but(chosen, len(starts)), np.diff(starts, append=len(firsts)))


def differing_variants(old: Bag, was: Ints, new: Bag, now: Ints) -> Ints:
    """Which pairs of equal rows, at these ascending positions, are not identical."""
    if not (columns := _varying_columns(old.schema)):
        return np.empty(0, np.int64)
    masks = [joined(map(_may_vary, bag.batches(columns)), np.dtype(np.bool_)) for bag in (old, new)]
    suspects = np.flatnonzero(masks[0][was] | masks[1][now])
    sides = old.batches_at(was[suspects], columns), new.batches_at(now[suspects], columns)
    return suspects[~equal(*(joined(ordered_map(_exact_hashes, side)) for side in sides))]


def is_canonical(batch: pa.RecordBatch) -> bool:
    """True only if each value has its usual form. Equal rows of such batches are identical."""
    return not _may_vary(batch.select(_varying_columns(batch.schema))).any()


def _varying_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if has_variants(field.type)]


def has_variants(kind: pa.DataType) -> bool:
    children = (kind.field(number).type for number in range(kind.num_fields))
    return bool(pa.types.is_floating(kind) or pa.types.is_map(kind) or any(map(has_variants, children)))


def _may_vary(batch: pa.RecordBatch) -> Mask:
    if any(map(is_nested, batch.schema.types)):
        return np.ones(batch.num_rows, np.bool_)
    found = np.zeros(batch.num_rows, np.bool_)
    for column in batch.columns:
        values = fixed_values(column, f"f{column.type.byte_width}")
        with np.errstate(invalid="ignore"):
            found |= np.isnan(values) | ((values == 0) & np.signbit(values))
    return found


def _exact_hashes(batch: pa.RecordBatch) -> Hashes:
    return row_hashes(pa.record_batch(list(map(_exact, batch.columns)), batch.schema.names))


def _exact(array: pa.Array) -> pa.Array:
    """The values in types that have no variants: floats as their bits, and maps as lists."""
    if not has_variants(array.type):
        return array
    if pa.types.is_floating(array.type):
        return array.view(_BITS[array.type.bit_width])
    if pa.types.is_struct(array.type):
        return pa.StructArray.from_arrays(list(map(_exact, array.flatten())), array.type.names)
    offsets, values = elements(array)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), _exact(values))
