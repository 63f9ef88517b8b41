"""Views between Arrow arrays and NumPy, without copies."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_PLAIN_SLOTS = (pa.int64(), pa.float64(), pa.date32())


def fixed_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """The slots of a fixed-width array. Those under a NULL hold anything."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def offsets_and_bytes(array: pa.Array) -> tuple[Ints, NDArray[np.uint8]]:
    """The bytes of a string or binary array, and where in them each value starts and the last one ends."""
    if not len(array):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, array.offset * 4)
    content = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, content


def from_offsets(kind: pa.DataType, offsets: Ints, content: Any) -> pa.Array:
    """The string or binary array that cuts `content` at `offsets`."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(content)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def as_mask(flags: pa.Array) -> Mask:
    """A boolean array in NumPy, with NULL as false."""
    mask: Mask = (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)
    return mask


def validity(array: pa.Array) -> Mask:
    """Which values of a plain-typed array are not NULL. Arrow would convert its bits one at a time."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    first, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[0], np.uint8, offset=first)
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(np.bool_)


def spread(values: pa.Array, rows: Ints, count: int) -> pa.Array:
    """A column of `count` rows that has the values in these, which rise, and NULL in the others."""
    if len(rows) == count:
        return values
    if values.null_count or values.type not in _PLAIN_SLOTS:
        return pc.scatter(values, rows, max_index=count - 1)
    # Arrow would visit every NULL.
    slots, is_valid = np.zeros(count, f"u{values.type.byte_width}"), np.zeros(count, np.bool_)
    slots[rows], is_valid[rows] = fixed_values(values, slots.dtype), True
    buffers = [pa.py_buffer(np.packbits(is_valid, bitorder="little")), pa.py_buffer(slots)]
    return pa.Array.from_buffers(values.type, count, buffers, count - len(rows))


def single(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
