"""Rows compared by some of their columns, with the same equality as whole rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, Columns
from sverify_cli.rows.buffers import Ints, Mask, as_mask
from sverify_cli.rows.hashes import encode_rows, fixed_payload, joined, prefixes, row_hashes
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded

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
