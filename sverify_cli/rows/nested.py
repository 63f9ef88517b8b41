"""Taking lists, maps and structs apart and putting them back together.

Arrow's own nested casts are not used: they match struct fields loosely and turn a NULL list view into an empty list.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Ints, offsets_of
from sverify_cli.rows.conversion import ConversionError, checked_cast
from sverify_cli.rows.types import is_list


def entry_type(kind: pa.DataType) -> pa.DataType:
    """What a list or a map is a sequence of."""
    return pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else kind.value_type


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


def is_nested(kind: pa.DataType) -> bool:
    return bool(is_list(kind) or pa.types.is_map(kind) or pa.types.is_struct(kind))


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A plain type of the same shape, with each type inside it changed."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, with_leaves(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(with_leaves(kind.key_type, change), with_leaves(kind.item_type, change))
    return pa.list_(with_leaves(kind.value_type, change)) if pa.types.is_list(kind) else change(kind)


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    if not is_nested(kind):
        return [kind]
    return [leaf for index in range(kind.num_fields) for leaf in leaf_types(kind.field(index).type)]
