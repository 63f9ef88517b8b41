"""Rows that are equal to us must be equal to an engine, which may tell -0.0 from 0.0 and one NaN from another."""

import numpy as np
import pyarrow as pa

from sverify_cli.rows.buffers import fixed_values, is_nested, leaf_types, with_children
from sverify_cli.rows.hashes import fixed_payload


def canonical_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch in these types, which hold its values, with one zero and one NaN."""
    return pa.RecordBatch.from_arrays(list(map(canonical_array, batch.columns, schema.types)), schema=schema)


def canonical_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind and not any(map(pa.types.is_floating, leaf_types(kind))):
        return array
    if is_nested(kind):
        return with_children(array, kind, canonical_array)
    array = array if array.type == kind else array.cast(kind)
    if not pa.types.is_floating(kind) or not _may_have_twins(array):
        return array
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(kind, len(array), [validity, pa.py_buffer(fixed_payload(array))])


def _may_have_twins(floats: pa.Array) -> bool:
    """The least of any floats with a NaN is NaN, and the bits of -0.0 are those of the least integer."""
    bits = fixed_values(floats, f"i{floats.type.byte_width}")
    least = bits.view(f"f{bits.itemsize}").min(initial=0)
    return bool(np.isnan(least) or bits.min(initial=0) == np.iinfo(bits.dtype).min)
