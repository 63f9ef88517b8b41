"""Views between Arrow arrays and NumPy, without copies."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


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


def single(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
