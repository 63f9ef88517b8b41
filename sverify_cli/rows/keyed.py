"""Rows compared by some of their columns, with the same equality as whole rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, Columns
from sverify_cli.rows.buffers import Ints, Mask, as_mask, offsets_and_bytes
from sverify_cli.rows.hashes import encode_rows, fixed_payload, joined, prefixes, row_hashes
from sverify_cli.rows.index import HashIndex, in_runs, sorted_with_positions
from sverify_cli.rows.layout import bounded

FINGERPRINT = np.dtype(np.uint64)
Fingerprints = NDArray[np.uint64]
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)  # Masks for a word of eight.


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


def _scan_fingerprints(bag: Bag, columns: Sequence[str]) -> Fingerprints:
    return joined(ordered_map(fingerprints, bounded(bag.batches(columns))), FINGERPRINT)


def _suspects(bag: Bag, columns: Sequence[str], wanted: Fingerprints) -> Ints:
    """The positions of the rows that have one of these sorted fingerprints."""
    wanted = np.delete(wanted, np.flatnonzero(wanted[1:] == wanted[:-1]))  # `np.unique` is 50 times slower.

    def are_wanted(batch: pa.RecordBatch) -> Mask:
        prints = fingerprints(batch)
        found: Mask = wanted.take(np.searchsorted(wanted, prints), mode="clip") == prints
        return found

    batches = bounded(bag.batches(columns)) if len(wanted) else ()
    return np.flatnonzero(joined(ordered_map(are_wanted, batches), np.dtype(np.bool_)))


def repeated_rows(bag: Bag, columns: Sequence[str]) -> Ints:
    """The positions of all rows that share these columns' values with another row."""
    if not columns:
        return np.arange(len(bag) if len(bag) > 1 else 0)
    prints = _scan_fingerprints(bag, columns)
    prints.sort()  # In place, since usually nothing repeats and their order is not needed again.
    shared = prints[1:][prints[1:] == prints[:-1]]
    suspects = _suspects(bag, columns, shared)
    index = HashIndex.of(bag.select(suspects).hashes(columns))
    return suspects[index.rows(index.repeats())]


def possibly_repeated_rows(bag: Bag, columns: Sequence[str]) -> Ints:
    """`repeated_rows`, and perhaps a few more. Only rows that look alike at a glance are hashed."""
    suspects = _alike(joined(ordered_map(_rough_fingerprints, bounded(bag.batches(columns))), FINGERPRINT))
    return suspects[_alike(_scan_fingerprints(bag.select(suspects), columns))]


def _alike(prints: Fingerprints) -> Ints:
    # Only the high bits are compared, and multiplying makes those depend on all the others.
    packed, position_bits = sorted_with_positions([prints * _MIXER])
    is_like_next = packed[1:] ^ packed[:-1] <= position_bits
    return np.sort(packed[in_runs(is_like_next, len(packed))] & position_bits).astype(np.int64)


def _rough_fingerprints(batch: pa.RecordBatch) -> Fingerprints:
    """Equal for equal rows. They cover narrow values and the two ends of text, which need no hashing."""
    mixed = np.zeros(batch.num_rows, FINGERPRINT)
    for column in batch.columns:
        if _is_narrow(column.type):
            mixed = mixed * _MIXER + fixed_payload(column)
        elif column.type == pa.string():
            offsets, content = offsets_and_bytes(column.fill_null(""))
            word_at = np.ndarray(len(content) + 1, "<u8", np.append(content, np.zeros(8, np.uint8)), strides=(1,))
            own_bytes = _FIRST_BYTES.take(np.diff(offsets), mode="clip")
            for starts in (offsets[:-1], np.maximum(offsets[1:] - 8, offsets[:-1])):
                mixed = mixed * _MIXER + (word_at[starts] & own_bytes)
    return mixed


def rows_with_keys(bag: Bag, wanted: Bag) -> Ints:
    """The positions of the rows of `bag` that agree with a row of `wanted` on all of its columns."""
    columns = wanted.schema.names
    suspects = _suspects(bag, columns, np.sort(_scan_fingerprints(wanted, columns)))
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
