"""Equal rows that are not identical: they differ in the sign of a zero, the bits of a NaN or the order of a map."""

import numpy as np
import pyarrow as pa

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints, Mask, fixed_values
from sverify_cli.rows.hashes import Hashes, equal, joined, row_hashes
from sverify_cli.rows.nested import elements, is_nested

_BITS = {16: pa.uint16(), 32: pa.uint32(), 64: pa.uint64()}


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
