"""Taking Arrow arrays apart and putting them together: NumPy views, positions in them, and nested types' children.

Arrow's own nested casts are not used: they match struct fields loosely and turn a NULL list view into an empty list.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from sverify_cli.rows.types import ConversionError, checked_cast, entry_type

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


def validity(array: pa.Array) -> Mask:
    """Which values of a plain-typed array are not NULL. Arrow would convert its bits one at a time."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    first, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[0], np.uint8, offset=first)
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(np.bool_)


def single(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def elements(array: pa.Array) -> tuple[Ints, pa.Array]:
    """The elements of all lists or maps in a row, and the offsets that divide them. A NULL has none."""
    if pa.types.is_map(array.type):
        as_list = pa.list_(pa.field("entries", entry_type(array.type), nullable=False))
        array = pa.Array.from_buffers(as_list, len(array), array.buffers()[:2], -1, array.offset, [array.values])
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    return offsets_of(lengths), array.flatten()


def assemble(kind: pa.DataType, offsets: Ints, values: pa.Array, nulls: pa.Array) -> pa.Array:
    """The inverse of `elements`, into any list layout or a map."""
    if pa.types.is_fixed_size_list(kind):
        return checked_cast(assemble(pa.list_(kind.value_field), offsets, values, nulls), kind)
    if pa.types.is_map(kind):
        # Arrow aborts the process unless both the entries and the keys are known to have no NULL.
        keys, items = values.flatten()
        if keys.null_count:
            raise ConversionError("a map's key cannot be NULL")
        values = pa.StructArray.from_arrays([keys, items], fields=list(values.type))
    width = np.int64 if pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind) else np.int32
    buffers = [pc.invert(nulls).buffers()[1], pa.py_buffer(offsets.astype(width))]
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        buffers.append(pa.py_buffer(np.diff(offsets).astype(width)))
    return pa.Array.from_buffers(kind, len(nulls), buffers, children=[values])


def with_children(array: pa.Array, kind: pa.DataType, change: Callable[[pa.Array, pa.DataType], pa.Array]) -> pa.Array:
    """A nested array as the type `kind` of the same shape, each child passed through `change`."""
    if pa.types.is_struct(kind):
        children = [change(child, field.type) for child, field in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    offsets, values = elements(array)
    return assemble(kind, offsets, change(values, entry_type(kind)), array.is_null())


GONE = -1


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The integers of these ranges, one range after another."""
    shifts: Ints = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


def run_starts(values: Ints) -> Ints:
    """Where each run of consecutive integers begins."""
    return np.flatnonzero(np.diff(values, prepend=values[:1]) != 1)


def all_but(positions: Ints, count: int) -> Mask:
    others = np.ones(count, np.bool_)
    others[positions] = False
    return others
