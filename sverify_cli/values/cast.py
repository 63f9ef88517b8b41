"""Typed values to another type of the same kind, where nothing is lost."""

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.encoding import encode_rows
from sverify_cli.rows.misfit import Misfit, cast_or_misfit
from sverify_cli.rows.nested import entry_type, is_nested, with_children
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
    """Raises Misfit unless every value is kept exactly."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if not same_kind(array.type, kind):
        raise Misfit
    if pa.types.is_struct(kind):
        fields = dict(zip(array.type.names, array.flatten(), strict=True))
        array = pa.StructArray.from_arrays([fields[name] for name in kind.names], kind.names, mask=array.is_null())
    if is_nested(kind):
        return with_children(array, kind, exact_cast)
    if pa.types.is_decimal(kind) or pa.types.is_decimal(array.type):
        return through_text(array, kind)
    result = cast_or_misfit(array, kind)
    require(pc.equal(encode_rows([cast_or_misfit(result, array.type)]), encode_rows([array])))
    return result


def through_text(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values as they would be read from CSV."""
    try:
        return parse(Cells(as_text(array)), kind)
    except Unrenderable:
        raise Misfit from None
