"""Typed values to another type of the same kind, where nothing is lost."""

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import entry_type, is_nested, with_children
from sverify_cli.rows.conversion import ConversionError, checked_cast
from sverify_cli.rows.hashes import encode_rows
from sverify_cli.rows.types import is_number
from sverify_cli.values.cells import Cells, require
from sverify_cli.values.parse import parse
from sverify_cli.values.render import Unrenderable, as_text


def same_kind(own: pa.DataType, wanted: pa.DataType) -> bool:
    if own == wanted or own == pa.null():
        return True
    if pa.types.is_struct(own) and pa.types.is_struct(wanted):
        return sorted(own.names) == sorted(wanted.names) and all(same_kind(own[f.name].type, f.type) for f in wanted)
    if is_nested(own) and own.id == wanted.id:
        return same_kind(entry_type(own), entry_type(wanted))
    if pa.types.is_timestamp(own) and pa.types.is_timestamp(wanted):
        return bool(own.tz) == bool(wanted.tz)
    kinds = (is_number, pa.types.is_date, pa.types.is_time, pa.types.is_duration)
    return any(is_kind(own) and is_kind(wanted) for is_kind in kinds)


def exact_cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises ConversionError unless every value is kept exactly."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if not same_kind(array.type, kind):
        raise ConversionError
    if pa.types.is_struct(kind):
        fields = dict(zip(array.type.names, array.flatten(), strict=True))
        array = pa.StructArray.from_arrays([fields[name] for name in kind.names], kind.names, mask=array.is_null())
    if is_nested(kind):
        return with_children(array, kind, exact_cast)
    if pa.types.is_decimal(kind) or pa.types.is_decimal(array.type):
        return through_text(array, kind)
    result = checked_cast(array, kind)
    require(pc.equal(encode_rows([checked_cast(result, array.type)]), encode_rows([array])))
    return result


def with_fields_of(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """`kind`, with the fields that only the structs of `other` have added to its own, at any depth."""
    if pa.types.is_struct(kind) and pa.types.is_struct(other):
        kept = [(f.name, with_fields_of(f.type, other[f.name].type) if f.name in other.names else f.type) for f in kind]
        return pa.struct([*kept, *(field for field in other if field.name not in kind.names)])
    if pa.types.is_list(kind) and pa.types.is_list(other):
        return pa.list_(with_fields_of(kind.value_type, other.value_type))
    return kind


def padded_cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`exact_cast`, where the fields that a struct lacks are NULL."""
    return exact_cast(_padded(array, with_fields_of(array.type, kind)), kind)


def _padded(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_struct(kind):
        absent = [pa.nulls(len(array), field.type) for field in list(kind)[array.type.num_fields :]]
        array = pa.StructArray.from_arrays([*array.flatten(), *absent], kind.names, mask=array.is_null())
    return with_children(array, kind, _padded)


def through_text(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values as they would be read from CSV."""
    try:
        return parse(Cells(as_text(array)), kind)
    except Unrenderable:
        raise ConversionError from None
